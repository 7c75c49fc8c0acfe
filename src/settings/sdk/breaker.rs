//! The circuit-breaker keys of a `polaris.yaml`.

use super::Import;
use crate::model::Error;

pub(super) fn import(sdk: &mut Import) -> Result<(), Error> {
    for (theirs, ours) in [
        ("enable", "enabled"),
        ("defaultRuleEnable", "default_rule"),
        ("defaultErrorCount", "error_count"),
        ("defaultErrorPercent", "error_percent"),
        ("defaultInterval", "interval"),
        ("defaultMinimumRequest", "minimum_requests"),
        ("sleepWindow", "sleep_window"),
        ("successCountAfterHalfOpen", "successes_to_close"),
    ] {
        sdk.copy(&format!("consumer.circuitBreaker.{theirs}"), &format!("breaker.{ours}"));
    }
    Ok(())
}
