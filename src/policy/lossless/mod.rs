//! Lossless rules: a provider's delayed registration, and its callers' warm-up weights.
//!
//! The first rule alone decides the delay.

#[cfg(test)]
mod tests;
mod warm_up;

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use self::warm_up::WarmUp;
use super::{Compile, compile_each};
use crate::model::{Metadata, Revision, RuleKind, Skipped};

/// polaris-go's interval, for a rule that names none.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Lossless {
    rules: Vec<Rule>,
    revision: Revision,
}

struct Rule {
    metadata: Metadata,
    delay: Option<Delay>,
    warm_up: WarmUp,
}

/// What a new instance waits for before it is registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Delay {
    Time(Duration),
    /// A 2xx answer to an HTTP request on its own port. `path` starts with `/`.
    HealthCheck {
        method: String,
        path: String,
        interval: Duration,
    },
}

impl Lossless {
    /// The first rule's `delayRegister`, if it is enabled.
    pub(crate) fn delay(&self) -> Option<&Delay> {
        self.rules.first()?.delay.as_ref()
    }

    /// Tells one set of rules from another.
    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }
}

impl Compile for Lossless {
    const KIND: RuleKind = RuleKind::Lossless;

    fn compile(document: &Value, skipped: &mut Vec<Skipped>) -> Self {
        let rules = compile_each(Self::KIND, "lossless", document, skipped, |_, rule: RuleSpec| {
            let Online { delay_register, warmup } = rule.lossless_online;
            Ok(Rule { metadata: rule.metadata, delay: delay_register.compile()?, warm_up: warmup })
        });
        Self { rules, revision: Revision::of(document) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    metadata: Metadata,
    lossless_online: Online,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Online {
    delay_register: DelaySpec,
    warmup: WarmUp,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DelaySpec {
    enable: bool,
    strategy: Strategy,
    interval_second: u32,
    health_check_method: String,
    health_check_path: String,
    health_check_interval_second: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Strategy {
    #[default]
    DelayByTime,
    DelayByHealthCheck,
}

impl DelaySpec {
    fn compile(self) -> Result<Option<Delay>, String> {
        if !self.enable {
            return Ok(None);
        }
        let seconds = |count: u32| Duration::from_secs(count.into());
        Ok(Some(match self.strategy {
            Strategy::DelayByTime => Delay::Time(seconds(self.interval_second)),
            Strategy::DelayByHealthCheck => Delay::HealthCheck {
                method: match self.health_check_method.trim() {
                    "" => "GET".into(),
                    method => method.to_ascii_uppercase(),
                },
                path: format!("/{}", self.health_check_path.trim().trim_start_matches('/')),
                interval: match self.health_check_interval_second.trim() {
                    "" | "0" => CHECK_INTERVAL,
                    text => text.parse().map(seconds).map_err(|_| {
                        format!("healthCheckIntervalSecond {text:?} is not a whole number")
                    })?,
                },
            },
        }))
    }
}
