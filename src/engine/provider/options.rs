//! The `[provider]` settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spec::check_duration;
use crate::{
    model::{Error, lenient::duration},
    policy::{
        Compile,
        lossless::{Delay, Lossless},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// Those that are still being removed count too.
    pub max_registrations: usize,
    pub max_holds: usize,
    /// Whether a service's lossless rule may delay a registration.
    pub lossless: bool,
    /// What applies under a lossless rule that sets no delay.
    default_delay: DefaultDelay,
    #[serde(with = "duration")]
    delay_time: Duration,
    #[serde(with = "duration")]
    delay_check_interval: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DefaultDelay {
    None,
    Time,
    HealthCheck,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_registrations: 50_000,
            max_holds: 20_000,
            lossless: true,
            default_delay: DefaultDelay::None,
            delay_time: Duration::from_secs(30),
            delay_check_interval: Duration::from_secs(5),
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        for (key, limit) in
            [("max_registrations", self.max_registrations), ("max_holds", self.max_holds)]
        {
            if !(1..=10_000_000).contains(&limit) {
                return Err(Error::invalid(format!(
                    "`provider.{key}` must be 1 to 10000000, not {limit}"
                )));
            }
        }
        let (hour, brief) = (Duration::from_secs(3600), Duration::from_millis(100));
        check_duration("provider.delay_time", self.delay_time, Duration::ZERO..=hour)?;
        check_duration("provider.delay_check_interval", self.delay_check_interval, brief..=hour)
    }

    /// What a new instance waits for, given its service's lossless rules.
    pub(super) fn delay_under(&self, rules: &Value) -> Option<Delay> {
        if rules.is_null() {
            return None;
        }
        Lossless::compile(rules, &mut Vec::new()).delay().cloned().or(match self.default_delay {
            DefaultDelay::None => None,
            DefaultDelay::Time => Some(Delay::Time(self.delay_time)),
            DefaultDelay::HealthCheck => Some(Delay::HealthCheck {
                method: "GET".into(),
                path: "/health".into(),
                interval: self.delay_check_interval,
            }),
        })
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
