//! Delivery of config files and instance lists to disk.

use crate::{Engine, model::Error};

/// One `[[files]]` entry of the settings.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Options {}

/// Checks the entries offline.
pub(crate) fn check(_: &[Options]) -> Result<(), Error> {
    Ok(())
}

#[derive(Clone, serde::Serialize, utoipa::ToSchema)]
pub(crate) struct FileStatus {}

#[derive(Clone)]
pub(crate) struct Files {}

impl Files {
    pub(crate) fn start(_: &Engine, _: Vec<Options>) -> Result<Self, Error> {
        Ok(Self {})
    }

    pub(crate) fn status(&self) -> Vec<FileStatus> {
        Vec::new()
    }
}
