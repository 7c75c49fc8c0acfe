//! Quota checks and admission.

use std::sync::Arc;

use super::Context;
use crate::model::Error;

pub(crate) mod public {}

/// The `[quota]` settings.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct Quotas {}

impl Quotas {
    pub(super) fn start(_: &Arc<Context>, _: Options) -> Self {
        Self {}
    }
}
