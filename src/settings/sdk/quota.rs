//! The quota keys of a `polaris.yaml`.

use super::{Import, text};
use crate::model::Error;

pub(super) fn import(sdk: &mut Import) -> Result<(), Error> {
    sdk.copy("provider.rateLimit.enable", "quota.enabled");
    sdk.copy("provider.rateLimit.maxWindowSize", "quota.max_counters");
    sdk.copy("provider.rateLimit.plugin.unirate.maxQueuingTime", "quota.max_wait");

    let mut name = |key: &str, usual: &str| {
        let given = sdk.take(&format!("provider.rateLimit.{key}")).map(|name| text(&name));
        given.filter(|name| !name.is_empty()).unwrap_or_else(|| usual.into())
    };
    let (namespace, service) =
        (name("limiterNamespace", "Polaris"), name("limiterService", "polaris.limiter"));
    sdk.set("quota.limiter", format!("{namespace}/{service}"));

    // polaris-go ignores lists unless told otherwise. Here asking is the switch, so only a file that
    // says so turns them off.
    sdk.copy("provider.auth.enable", "quota.lists");
    let chain = sdk.take("provider.auth.chain");
    if chain.is_some_and(|chain| {
        chain.as_array().is_some_and(|names| !names.contains(&"blockAllowList".into()))
    }) {
        sdk.set("quota.lists", false);
    }
    Ok(())
}
