//! `run` and `check`.

use crate::{
    agent,
    model::Error,
    settings::{Flags, Settings, Sources},
};

pub(super) fn run(flags: Flags) -> Result<(), Error> {
    agent::run(load(flags)?)
}

/// The effective settings as TOML, with secrets masked.
pub(super) fn check(flags: Flags) -> Result<String, Error> {
    let settings = load(flags)?;
    let ignored = settings
        .ignored_sdk_keys
        .iter()
        .map(|key| format!("# no effect: {}\n", key.escape_debug()));
    let toml = toml::to_string(&settings).map_err(|error| Error::invalid(error.to_string()))?;
    Ok(ignored.chain([toml]).collect())
}

fn load(flags: Flags) -> Result<Settings, Error> {
    let sources = Sources::of_process(flags);
    let mut settings = sources.merge()?;
    if settings.data_dir.is_none() {
        settings.data_dir = Some(sources.default_data_dir()?);
    }
    agent::check_log_level(&settings.log_level)?;
    settings.check()
}
