//! One cached file or group listing, as its readers and its task share it.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    answers::{ConfigFile, ConfigGroup},
    knowledge::{Knowledge, Value},
};
use crate::{model::Error, upstream::config::ConfigKey};

pub(super) struct Entry {
    pub key: ConfigKey,
    pub state: Mutex<State>,
    /// Its receivers are the entry's holders.
    pub changed: watch::Sender<()>,
    pub wake: Notify,
    /// The last ticket whose check is over.
    pub served: watch::Sender<u64>,
    pub evicted: CancellationToken,
    /// Held for the length of a publish.
    pub publishing: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct State {
    pub known: Knowledge,
    /// When it was last read or held.
    pub used: Instant,
    /// When the last check ended, however it did.
    pub checked: Option<Instant>,
    /// Counts the requests for a check.
    pub tickets: u64,
    /// Whether it ever had a watcher.
    pub watched: bool,
    pub has_task: bool,
    /// What it counts for in the table's budget.
    pub bytes: usize,
    /// The `confirmed` time in its copy on disk, if it has one.
    pub saved: Option<Instant>,
}

impl State {
    /// A name with no content and no watcher costs the registry nothing between reads.
    pub(super) fn is_followed(&self) -> bool {
        self.watched || self.known.value.exists()
    }

    /// The version to send for it, if it belongs in the upstream watch. A file that the registry
    /// refuses does not, or the whole watch would be refused.
    pub(super) fn watched_version(&self) -> Option<u64> {
        let is_file = matches!(self.known.value, Value::File(_) | Value::Missing);
        let is_live = self.checked.is_some() && self.known.trouble.is_none();
        (is_file && is_live && self.is_followed()).then_some(self.known.heard)
    }
}

impl Entry {
    pub(super) fn new(key: ConfigKey, known: Knowledge, evicted: CancellationToken) -> Self {
        let state = State {
            used: known.confirmed,
            checked: None,
            tickets: 0,
            watched: false,
            has_task: false,
            bytes: 0,
            saved: known.value.exists().then_some(known.confirmed),
            known,
        };
        Self {
            key,
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            wake: Notify::new(),
            served: watch::Sender::new(0),
            evicted,
            publishing: Arc::default(),
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.changed.receiver_count() > 0
    }

    pub(super) fn file(&self) -> Result<ConfigFile, Error> {
        let known = &self.state.lock().known;
        let Value::File(file) = &known.value else { return Err(known.absence(&self.key)) };
        let mut file = file.clone();
        file.freshness = known.freshness(Instant::now());
        Ok(file)
    }

    pub(super) fn group(&self) -> Result<ConfigGroup, Error> {
        let known = &self.state.lock().known;
        let Value::Group(group) = &known.value else { return Err(known.absence(&self.key)) };
        let mut group = group.clone();
        group.freshness = known.freshness(Instant::now());
        Ok(group)
    }
}

/// Keeps an entry in the cache and in use.
pub(super) struct Hold {
    entry: Arc<Entry>,
    /// Whether nobody else held it when this hold began.
    pub is_first: bool,
    pub signal: watch::Receiver<()>,
}

impl Hold {
    pub(super) fn new(entry: &Arc<Entry>) -> Self {
        Self { is_first: !entry.is_held(), signal: entry.changed.subscribe(), entry: entry.clone() }
    }
}

impl Deref for Hold {
    type Target = Arc<Entry>;

    fn deref(&self) -> &Arc<Entry> {
        &self.entry
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.entry.state.lock().used = Instant::now();
    }
}
