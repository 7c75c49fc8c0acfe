//! The keys of a `polaris.yaml` on servers, this host and the cache.

use super::{Import, text};
use crate::model::Error;

pub(super) fn import(sdk: &mut Import) -> Result<(), Error> {
    // An unset variable leaves a blank, which must not read as "standalone".
    if let Some(addresses) = sdk.theirs.pointer_mut("/global/serverConnector/addresses") {
        let listed = addresses.as_array().map_or(std::slice::from_ref(addresses), Vec::as_slice);
        *addresses = listed.iter().map(text).collect();
    }
    sdk.copy("global.serverConnector.addresses", "upstream");
    sdk.copy("global.serverConnector.connectTimeout", "cluster.connect_timeout");
    sdk.copy("global.serverConnector.messageTimeout", "cluster.timeout");
    sdk.copy("global.api.timeout", "cache.timeout");
    sdk.copy("consumer.localCache.serviceRefreshInterval", "cache.poll_interval");
    sdk.copy("consumer.localCache.serviceExpireTime", "cache.evict_after");
    for (theirs, ours) in
        [("global.serverConnector.token", "cluster.token"), ("global.api.bindIP", "advertise")]
    {
        if let Some(value) = sdk.take(theirs).map(|value| text(&value)).filter(|it| !it.is_empty())
        {
            sdk.set(ours, value);
        }
    }
    import_location(sdk);
    Ok(())
}

/// Only a provider of type `local` has a counterpart; a list without one is left, and so reported.
fn import_location(sdk: &mut Import) {
    let providers = sdk.theirs["global"]["location"]["providers"].as_array();
    let local = providers.into_iter().flatten().find(|provider| provider["type"] == "local");
    let Some(local) = local.cloned() else { return };
    sdk.take("global.location.providers");
    for part in ["region", "zone", "campus"] {
        sdk.set(&format!("location.{part}"), text(&local["options"][part]));
    }
}
