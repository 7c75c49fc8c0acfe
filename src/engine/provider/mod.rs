//! Registrations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Context;
use crate::model::Error;

pub(crate) mod public {
    pub use super::Registration;
}

/// The `[provider]` settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// What an app asks to be registered as.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {}

impl Registration {
    /// As a registration from the settings.
    pub(crate) fn check_configured(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// What becomes of registrations when the agent stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnStop {
    #[default]
    Keep,
    Deregister,
}

pub(crate) struct Setup {
    pub options: Options,
    pub on_stop: OnStop,
    /// From the settings and `--register`: kept for good.
    pub configured: Vec<Registration>,
}

pub(crate) struct Provider {}

impl Provider {
    pub(super) async fn start(_: &Arc<Context>, _: Setup) -> Result<Self, Error> {
        Ok(Self {})
    }

    /// The first step of stopping, while tasks still run. A second call does nothing.
    pub(crate) async fn withdraw(&self) {}

    /// The last step of stopping, after the tasks.
    pub(super) async fn flush(&self) {}
}
