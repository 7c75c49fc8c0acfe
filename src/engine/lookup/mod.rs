//! Lookups: routing and balancing over the cache.

use std::sync::Arc;

use super::Context;
use crate::model::Error;

pub(crate) mod public {}

/// The `[routing]` settings.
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
}

/// What lookups keep for one service.
#[derive(Default)]
pub(crate) struct State {}

pub(crate) struct Lookup {}

impl Lookup {
    pub(super) fn new(_: &Arc<Context>, _: Setup) -> Result<Self, Error> {
        Ok(Self {})
    }
}
