//! What is known of one file or group, and how far the registry's answers are believed.
//!
//! - After a publish Polaris may say "not found" until its next cache update, and again after the
//!   next publish. So what was there is gone only once it has been absent for a while, with no
//!   outage and no notice of a newer version in between. What was never there is missing at once.
//! - A notice may come before a get shows its version, and with a gray release no get ever does.
//!   So a notice starts a few seconds of quick checks, which its version ends.
//! - Versions restart and gray ones count apart, so a lower one is believed like any other.
//! - A failure keeps the content, as stale. A registry that then comes back without it may have been
//!   wiped, and gets a minute to be filled again.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::answers::{ConfigFile, ConfigGroup, ListedFile};
use crate::{
    model::{Error, ErrorCode, Freshness, Revision},
    upstream::config::{ConfigKey, Fetched, Stamp},
};

/// Longer than Polaris repeats the notice of a deletion.
const EXPECT_FOR: Duration = Duration::from_secs(6);
const DOUBT_AFTER_OUTAGE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(super) enum Value {
    #[default]
    Unknown,
    Missing,
    File(ConfigFile),
    Group(ConfigGroup),
}

impl Value {
    /// Whether there is anything to lose.
    pub(super) fn exists(&self) -> bool {
        match self {
            Self::Unknown | Self::Missing => false,
            Self::File(_) => true,
            Self::Group(group) => !group.files.is_empty(),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Unknown | Self::Missing => 0,
            Self::File(file) => file.content.len(),
            Self::Group(group) => group.files.iter().map(|file| file.name.len()).sum(),
        }
    }
}

pub(super) struct Knowledge {
    pub value: Value,
    /// `None` for content from the disk.
    pub stamp: Option<Stamp>,
    /// Why the last check failed.
    pub trouble: Option<Error>,
    pub confirmed: Instant,
    stale: bool,
    /// Whether the registry has been out of reach since `confirmed`.
    after_outage: bool,
    /// The version to send in a watch.
    pub heard: u64,
    expecting_until: Option<Instant>,
    /// Since when each name has been absent. A file's own is the empty one.
    absent: BTreeMap<String, Instant>,
}

/// Differs whenever watchers have something to hear.
pub(super) type Mark = Result<(Revision, bool), Option<ErrorCode>>;

impl Knowledge {
    /// `value` is stale until the registry confirms it again.
    pub(super) fn new(value: Value, confirmed: Instant) -> Self {
        Self {
            value,
            stamp: None,
            trouble: None,
            confirmed,
            stale: true,
            after_outage: false,
            heard: 0,
            expecting_until: None,
            absent: BTreeMap::new(),
        }
    }

    pub(super) fn learn_file(&mut self, fetched: Fetched, now: Instant, doubt: Duration) {
        match fetched {
            Fetched::Missing if self.value.exists() && self.doubts("", now, doubt) => return,
            Fetched::Missing => {
                (self.value, self.stamp) = (Value::Missing, None);
                if !self.is_expecting(now) {
                    self.heard = 0;
                }
            }
            Fetched::Unchanged => {}
            Fetched::Release(release) => {
                let version = release.stamp.version;
                if version >= self.heard {
                    self.expecting_until = None;
                }
                self.heard = version;
                let file = ConfigFile::new(release.content.into(), version, release.encrypted);
                (self.value, self.stamp) = (Value::File(file), Some(release.stamp));
            }
        }
        self.absent.clear();
        self.confirm(now);
    }

    pub(super) fn learn_group(
        &mut self,
        mut found: Vec<(String, u64)>,
        now: Instant,
        doubt: Duration,
    ) {
        if found.is_empty()
            && self.after_outage
            && self.value.exists()
            && self.doubts("", now, doubt)
        {
            return;
        }
        // A wipe that has outlasted the doubt is believed, name for name.
        let doubt = if self.after_outage && found.is_empty() { Duration::ZERO } else { doubt };
        self.after_outage = false;
        // Of a file's two releases, the higher version stays.
        found.sort();
        let mut versions = BTreeMap::from_iter(found);
        self.absent.retain(|name, _| !versions.contains_key(name));
        let held = match &self.value {
            Value::Group(group) => Some(group.files.clone()),
            _ => None,
        };
        for file in held.as_deref().unwrap_or_default() {
            if !versions.contains_key(&file.name) && self.doubts(&file.name, now, doubt) {
                versions.insert(file.name.clone(), file.version);
            }
        }
        self.absent.retain(|name, _| versions.contains_key(name));
        let files =
            versions.into_iter().map(|(name, version)| ListedFile { name, version }).collect();
        if held.as_ref() != Some(&files) {
            self.value = Value::Group(ConfigGroup::new(files));
        }
        self.confirm(now);
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.after_outage |= error.code() == ErrorCode::UpstreamUnavailable;
        (self.trouble, self.stale) = (Some(error), true);
        self.absent.clear();
    }

    /// Takes a watch's notice, and says whether it is news.
    pub(super) fn hear(&mut self, version: u64, now: Instant) -> bool {
        let news = version > self.heard;
        if news {
            (self.heard, self.expecting_until) = (version, Some(now + EXPECT_FOR));
            self.absent.clear();
        }
        news
    }

    /// Whether the next check should come soon.
    pub(super) fn is_unsettled(&self, now: Instant) -> bool {
        self.is_expecting(now) || !self.absent.is_empty() && !self.after_outage
    }

    pub(super) fn freshness(&self, now: Instant) -> Freshness {
        match self.stale {
            true => Freshness::stale_for(now - self.confirmed),
            false => Freshness::default(),
        }
    }

    /// Why there is nothing to answer with.
    pub(super) fn absence(&self, key: &ConfigKey) -> Error {
        match (&self.trouble, &self.value) {
            (Some(trouble), _) if trouble.code() == ErrorCode::UpstreamUnavailable => {
                let detail = format!(
                    "{trouble}; the agent has no copy, and saves none of an encrypted file"
                );
                Error::new(trouble.code(), detail)
            }
            (Some(trouble), _) => trouble.clone(),
            (None, Value::Missing) => Error::new(
                ErrorCode::ConfigNotFound,
                format!("the config file {key} has no release"),
            ),
            (None, _) => Error::new(
                ErrorCode::UpstreamUnavailable,
                format!("the registry has not answered for {key} yet"),
            ),
        }
    }

    pub(super) fn mark(&self) -> Mark {
        match (&self.value, &self.trouble) {
            (Value::File(file), _) => Ok((file.revision, self.stale)),
            (Value::Group(group), _) => Ok((group.revision, self.stale)),
            (_, Some(trouble)) => Err(Some(trouble.code())),
            (Value::Missing, None) => Err(Some(ErrorCode::ConfigNotFound)),
            (Value::Unknown, None) => Err(None),
        }
    }

    fn confirm(&mut self, now: Instant) {
        (self.trouble, self.stale, self.confirmed) = (None, false, now);
        self.after_outage = false;
    }

    fn is_expecting(&self, now: Instant) -> bool {
        self.expecting_until.is_some_and(|until| now < until)
    }

    /// Notes that `name` is absent, and says whether it is too early to believe it.
    fn doubts(&mut self, name: &str, now: Instant, doubt: Duration) -> bool {
        // The registry answers, so the file belongs in the watch, whose notices restart the doubt.
        self.trouble = None;
        let doubt = if self.after_outage && !doubt.is_zero() { DOUBT_AFTER_OUTAGE } else { doubt };
        now - *self.absent.entry(name.into()).or_insert(now) < doubt
    }
}
