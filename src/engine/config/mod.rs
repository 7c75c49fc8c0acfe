//! Config files.

use std::sync::Arc;

use super::Context;
use crate::model::Error;

pub(crate) mod public {}

/// The `[config_files]` settings.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct Setup {
    pub options: Options,
    pub allow_publish: bool,
}

pub(crate) struct Configs {}

impl Configs {
    pub(super) async fn start(_: &Arc<Context>, _: Setup) -> Result<Self, Error> {
        Ok(Self {})
    }

    /// Makes every write that the registry has acknowledged show in the next read.
    pub(super) async fn catch_up(&self) {}

    /// The last step of stopping, after the tasks.
    pub(super) async fn flush(&self) {}
}
