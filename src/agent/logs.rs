//! The process's log, on standard error, with a level that can change while it runs.

use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, reload, util::SubscriberInitExt,
};

use crate::{api::LogControl, model::Error, settings::LogFormat};

pub(super) fn install(level: &str, format: LogFormat) -> Result<LogControl, Error> {
    let (filter, handle) = reload::Layer::new(read_filter(level)?);
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let installed = tracing_subscriber::registry().with(filter).with(lines).try_init();
    installed.map_err(|error| Error::invalid(error.to_string()))?;
    Ok(Arc::new(move |level| {
        handle.reload(read_filter(level)?).map_err(|error| Error::invalid(error.to_string()))
    }))
}

pub(crate) fn check_log_level(level: &str) -> Result<(), Error> {
    read_filter(level).map(drop)
}

/// A bare level is the agent's own: libraries stay at `warn` unless they are named, since their
/// traces are many and hold whole messages.
fn read_filter(text: &str) -> Result<Targets, Error> {
    let mut filter = Targets::new().with_default(LevelFilter::WARN);
    for part in text.split(',').map(str::trim) {
        let (target, level) = part.split_once('=').unwrap_or(("polaris_agent", part));
        let level =
            level.parse::<LevelFilter>().ok().filter(|_| !level.is_empty()).ok_or_else(|| {
                Error::invalid(format!(
                    "log level {level:?} is not off, error, warn, info, debug or trace"
                ))
            })?;
        filter = filter.with_target(target, level);
    }
    Ok(filter)
}
