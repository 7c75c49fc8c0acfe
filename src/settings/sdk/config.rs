//! The config keys of a `polaris.yaml`.

use super::{Import, text};
use crate::model::Error;

pub(super) fn import(sdk: &mut Import) -> Result<(), Error> {
    sdk.copy("global.client.labels", "config_files.labels");
    // polaris-go reads an empty list or token as none.
    let addresses = sdk.take("config.configConnector.addresses");
    if let Some(addresses) = addresses.filter(|it| it.as_array().is_none_or(|it| !it.is_empty())) {
        sdk.set("config_upstream", addresses);
    }
    let token = sdk.take("config.configConnector.token").map(|token| text(&token));
    if let Some(token) = token.filter(|token| !token.is_empty()) {
        sdk.set("config_files.token", token);
    }
    Ok(())
}
