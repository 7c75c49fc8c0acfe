//! The cached entries, bounded in number and in bytes.
//!
//! What is held is never dropped. Names with no content go first, so that a flood of them cannot
//! push files out; then the files that were used longest ago.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Options,
    disk::Disk,
    entry::{Entry, Hold},
    knowledge::{Knowledge, Value},
};
use crate::{
    model::{Error, ErrorCode},
    upstream::config::ConfigKey,
};

const FORGET_UNKNOWN_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Table {
    contents: Mutex<Contents>,
    max_files: usize,
    max_bytes: usize,
    disk: Arc<Disk>,
    stopped: CancellationToken,
}

#[derive(Default)]
struct Contents {
    entries: HashMap<ConfigKey, Arc<Entry>>,
    bytes: usize,
}

impl Table {
    pub(super) fn new(options: &Options, disk: Arc<Disk>, stopped: CancellationToken) -> Self {
        let Options { max_files, max_bytes, .. } = *options;
        Self { contents: Mutex::default(), max_files, max_bytes, disk, stopped }
    }

    /// Holds the entry of `key`, made if there is none.
    pub(super) fn hold(&self, key: &ConfigKey) -> Result<Hold, Error> {
        let mut contents = self.contents.lock();
        match contents.entries.get(key) {
            Some(entry) => Ok(Hold::new(entry)),
            None => {
                let known = Knowledge::new(Value::Unknown, Instant::now());
                self.insert(&mut contents, key.clone(), known).map(|entry| Hold::new(&entry))
            }
        }
    }

    /// Adds what an earlier run saved, if it fits.
    pub(super) fn restore(&self, key: ConfigKey, known: Knowledge) {
        let bytes = known.value.bytes();
        let inserted = self.insert(&mut self.contents.lock(), key, known);
        if let Ok(entry) = inserted
            && self.resize(&entry, bytes).is_err()
        {
            self.evict(&mut self.contents.lock(), &entry);
        }
    }

    pub(super) fn get(&self, key: &ConfigKey) -> Option<Arc<Entry>> {
        self.contents.lock().entries.get(key).cloned()
    }

    pub(super) fn entries(&self) -> Vec<Arc<Entry>> {
        self.contents.lock().entries.values().cloned().collect()
    }

    /// The number of entries, and their bytes.
    pub(super) fn size(&self) -> (usize, usize) {
        let contents = self.contents.lock();
        (contents.entries.len(), contents.bytes)
    }

    /// Makes room for `entry` to have `bytes` of content.
    pub(super) fn resize(&self, entry: &Entry, bytes: usize) -> Result<(), Error> {
        let mut contents = self.contents.lock();
        if entry.evicted.is_cancelled() {
            return Ok(());
        }
        let before = entry.state.lock().bytes;
        while contents.bytes - before + bytes > self.max_bytes {
            let other = |it: &Entry| it.key != entry.key && it.state.lock().bytes > 0;
            let victim = contents.least_used(other).filter(|_| bytes <= self.max_bytes);
            let victim = victim.ok_or_else(|| full("max_bytes", self.max_bytes))?;
            self.evict(&mut contents, &victim);
        }
        contents.bytes = contents.bytes - before + bytes;
        entry.state.lock().bytes = bytes;
        Ok(())
    }

    /// Drops what was not used for `evict_after`, and names with no content much sooner.
    pub(super) fn sweep(&self, evict_after: Duration) {
        self.evict_all(&mut self.contents.lock(), |entry| {
            let state = entry.state.lock();
            let unused = state.used.elapsed();
            unused >= evict_after || (!state.known.value.exists() && unused >= FORGET_UNKNOWN_AFTER)
        });
    }

    fn insert(
        &self,
        contents: &mut Contents,
        key: ConfigKey,
        known: Knowledge,
    ) -> Result<Arc<Entry>, Error> {
        if contents.entries.len() >= self.max_files {
            self.evict_all(contents, |entry| !entry.state.lock().known.value.exists());
        }
        if contents.entries.len() >= self.max_files {
            let victim = contents.least_used(|_| true);
            self.evict(contents, &*victim.ok_or_else(|| full("max_files", self.max_files))?);
        }
        let entry = Arc::new(Entry::new(key.clone(), known, self.stopped.child_token()));
        contents.entries.insert(key, entry.clone());
        Ok(entry)
    }

    fn evict_all(&self, contents: &mut Contents, unwanted: impl Fn(&Entry) -> bool) {
        let victims: Vec<_> = contents.unheld().filter(|entry| unwanted(entry)).cloned().collect();
        victims.iter().for_each(|victim| self.evict(contents, victim));
    }

    fn evict(&self, contents: &mut Contents, entry: &Entry) {
        contents.entries.remove(&entry.key);
        let state = entry.state.lock();
        entry.evicted.cancel();
        contents.bytes -= state.bytes;
        if state.saved.is_some() {
            self.disk.remove(&entry.key);
        }
    }
}

impl Contents {
    fn unheld(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values().filter(|entry| !entry.is_held())
    }

    fn least_used(&self, eligible: impl Fn(&Entry) -> bool) -> Option<Arc<Entry>> {
        let candidates = self.unheld().filter(|entry| eligible(entry));
        candidates.min_by_key(|entry| entry.state.lock().used).cloned()
    }
}

fn full(limit: &str, value: usize) -> Error {
    let detail = format!("too much config is in use: the limit `config_files.{limit}` is {value}");
    Error::new(ErrorCode::Overloaded, detail)
}
