//! Copies on disk, for a restart during an outage. An encrypted file never has one.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, task::spawn_blocking, time::Instant};

use super::{
    answers::{ConfigFile, ConfigGroup, ListedFile},
    entry::State,
    knowledge::{Knowledge, Value},
};
use crate::{model::Error, store::Folder, upstream::config::ConfigKey};

/// Between rewrites of an unchanged copy, whose age is this much too high after a crash at most.
const RENEW_AFTER: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Saved {
    key: ConfigKey,
    #[serde(with = "humantime_serde")]
    confirmed: SystemTime,
    value: SavedValue,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SavedValue {
    File { content: Arc<str>, version: u64 },
    Group(Arc<[ListedFile]>),
}

pub(super) struct Disk {
    folder: Option<Folder>,
    /// `None` removes the copy.
    pending: Mutex<HashMap<ConfigKey, Option<Saved>>>,
    /// Keeps batches in order.
    writing: Mutex<()>,
    wake: Notify,
}

impl Disk {
    pub(super) fn new(folder: Option<Folder>) -> Arc<Self> {
        Arc::new(Self {
            folder,
            pending: Mutex::default(),
            writing: Mutex::new(()),
            wake: Notify::new(),
        })
    }

    pub(super) async fn load(&self) -> Vec<(ConfigKey, Knowledge)> {
        let Some(folder) = self.folder.clone() else { return Vec::new() };
        let load =
            move || folder.load::<Saved>().inspect_err(|error: &Error| tracing::warn!("{error}"));
        let saved = spawn_blocking(load).await.into_iter().flatten().flatten();
        saved.filter_map(Saved::restore).collect()
    }

    /// Brings an entry's copy up to date, if its value has `changed` or the copy has grown old.
    pub(super) fn keep(&self, key: &ConfigKey, state: &mut State, changed: bool) {
        let Knowledge { value, confirmed, .. } = &state.known;
        if !changed && state.saved.is_none_or(|saved| *confirmed - saved < RENEW_AFTER) {
            return;
        }
        let value = match value {
            Value::File(ConfigFile { content, version, encrypted: false, .. }) => {
                Some(SavedValue::File { content: content.clone(), version: *version })
            }
            Value::Group(group) if value.exists() => Some(SavedValue::Group(group.files.clone())),
            _ => None,
        };
        let had_copy = std::mem::replace(&mut state.saved, value.as_ref().map(|_| *confirmed));
        if value.is_some() || had_copy.is_some() {
            let confirmed = SystemTime::now() - confirmed.elapsed();
            let confirmed = confirmed.max(SystemTime::UNIX_EPOCH);
            self.queue(key, value.map(|value| Saved { key: key.clone(), confirmed, value }));
        }
    }

    pub(super) fn remove(&self, key: &ConfigKey) {
        self.queue(key, None);
    }

    pub(super) async fn write_forever(self: Arc<Self>) {
        loop {
            self.wake.notified().await;
            self.flush().await;
        }
    }

    pub(super) async fn flush(self: &Arc<Self>) {
        let (disk, Some(folder)) = (self.clone(), self.folder.clone()) else { return };
        let write = move || {
            let _writing = disk.writing.lock();
            let batch = std::mem::take(&mut *disk.pending.lock());
            for (key, saved) in batch {
                let name = format!("{}\n{}\n{}", key.namespace, key.group, key.name);
                // The folder reports a failure, and the next renewal tries again.
                saved.map_or_else(|| folder.remove(&name), |it| folder.write(&name, &it)).ok();
            }
        };
        spawn_blocking(write).await.ok();
    }

    fn queue(&self, key: &ConfigKey, saved: Option<Saved>) {
        if self.folder.is_some() {
            self.pending.lock().insert(key.clone(), saved);
            self.wake.notify_one();
        }
    }
}

impl Saved {
    fn restore(self) -> Option<(ConfigKey, Knowledge)> {
        let value = match self.value {
            SavedValue::File { content, version } => {
                Value::File(ConfigFile::new(content, version, false))
            }
            SavedValue::Group(files) => Value::Group(ConfigGroup::new(files)),
        };
        let confirmed = Instant::now().checked_sub(self.confirmed.elapsed().unwrap_or_default())?;
        Some((self.key, Knowledge::new(value, confirmed)))
    }
}
