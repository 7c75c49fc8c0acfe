//! The `[config_files]` settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Error, Metadata, Secret, lenient::duration};

const SHORTEST_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// What gray releases match on, beside `CLIENT_IP`.
    pub labels: Metadata,
    /// A Polaris user token for config calls, in place of `cluster.token`.
    pub token: Option<Secret>,
    /// How long a first read waits for the registry.
    #[serde(with = "duration")]
    pub timeout: Duration,
    /// Between checks of a file in use, which find what the registry's watch misses.
    #[serde(with = "duration")]
    pub poll_interval: Duration,
    /// Between checks of a file that was neither read nor watched for this long.
    #[serde(with = "duration")]
    pub idle_interval: Duration,
    /// A file that was neither read nor watched for this long is dropped, from the disk too.
    #[serde(with = "duration")]
    pub evict_after: Duration,
    /// Files and group listings in the cache.
    pub max_files: usize,
    /// Their content together.
    pub max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            labels: Metadata::default(),
            token: None,
            timeout: Duration::from_secs(1),
            poll_interval: Duration::from_secs(2),
            idle_interval: Duration::from_secs(60),
            // Many apps read their config only when they start.
            evict_after: Duration::from_secs(7 * 24 * 3600),
            max_files: 5_000,
            max_bytes: 64 << 20,
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let rules = [
            ("poll_interval", self.poll_interval >= SHORTEST_TIME, "be at least 10ms"),
            ("idle_interval", self.idle_interval >= SHORTEST_TIME, "be at least 10ms"),
            ("max_files", self.max_files > 0, "be at least 1"),
            ("max_bytes", self.max_bytes > 0, "be at least 1"),
            ("labels", self.labels.get("").is_none(), "have no empty key"),
        ];
        match rules.iter().find(|(_, holds, _)| !holds) {
            Some((key, _, rule)) => {
                Err(Error::invalid(format!("`config_files.{key}` must {rule}")))
            }
            None => Ok(()),
        }
    }
}
