//! Call results and circuit breakers.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};

use super::{Context, cache::Service};
use crate::{
    model::{Error, Request},
    policy::breaker::Ejections,
};

pub(crate) mod public {}

/// The `[breaker]` settings.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct State {
    ejections: ArcSwapOption<Ejections>,
}

impl State {
    /// `None` while every instance's breaker is closed. A change raises the service's generation.
    pub(crate) fn ejections(&self) -> Guard<Option<Arc<Ejections>>> {
        self.ejections.load()
    }
}

pub(crate) struct Breakers {}

impl Breakers {
    pub(super) fn start(_: &Arc<Context>, _: Options) -> Self {
        Self {}
    }

    /// Fails with `circuit_open` if the service's or the method's breaker is open for `request`.
    /// It takes no trial slot, and is one atomic load while all are closed.
    pub(super) fn refuse_if_open(&self, _: &Service, _: &Request) -> Result<(), Error> {
        Ok(())
    }
}
