//! What makes entries be checked before their time: the one upstream watch, the embedded
//! registry's hints, and the link's health. None touches the link before a file is asked for.

use std::{mem::discriminant, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{Shared, entry::Entry};
use crate::upstream::{Delays, Health, Hint, config::ConfigKey, follow_hints};

/// A watch lists every file, and Polaris keeps a cancelled one for its half minute. So the least
/// time from one watch to the next grows with their number, and files asked for meanwhile join
/// together. Nothing is lost by that, since a watch compares versions.
const GAP: Duration = Duration::from_millis(10);
const GAP_FOR_EACH_FILE: Duration = Duration::from_micros(200);
/// After a watch that ended with no news, lest a server that holds none be asked in a loop.
const GAP_AFTER_NOTHING: Duration = Duration::from_secs(1);

impl Shared {
    pub(super) async fn watch_forever(self: Arc<Self>) {
        let mut delays = Delays::default();
        loop {
            let watched = |entry: &Arc<Entry>| {
                Some((entry.key.clone(), entry.state.lock().watched_version()?))
            };
            let files: Vec<_> = self.table.entries().iter().filter_map(watched).collect();
            if files.is_empty() {
                self.rewatch.notified().await;
                continue;
            }
            let started = Instant::now();
            let gap = GAP + GAP_FOR_EACH_FILE.mul_f64(files.len() as f64);
            let labels = self.labels().await;
            let outcome = tokio::select! {
                outcome = self.client.watch(files, &labels) => outcome,
                () = async { sleep(gap).await; self.rewatch.notified().await } => continue,
            };
            let pause = match outcome {
                Ok(Some((key, version))) => {
                    delays.reset();
                    self.hear(&key, version);
                    gap
                }
                Ok(None) => GAP_AFTER_NOTHING.max(gap),
                Err(_) => started.elapsed() + delays.next(),
            };
            sleep_until(started + pause).await;
        }
    }

    fn hear(self: &Arc<Self>, key: &ConfigKey, version: u64) {
        let Some(entry) = self.table.get(key) else { return };
        let is_news = entry.state.lock().known.hear(version, Instant::now());
        if is_news {
            drop(self.check_now(&entry));
        }
    }

    pub(super) async fn take_hints(self: Arc<Self>) {
        follow_hints(self.context.upstream.config.clone(), |hint| {
            let Hint::Config { namespace, group, file } = hint else { return };
            let fits = |hinted: &str, name: &str| hinted.is_empty() || hinted == name;
            let entries = if [&namespace, &group, &file].iter().any(|part| part.is_empty()) {
                let mut entries = self.table.entries();
                entries.retain(|it| {
                    fits(&namespace, &it.key.namespace) && fits(&group, &it.key.group)
                });
                entries
            } else {
                let keys = [&*file, ""].map(|name| ConfigKey::new(&*namespace, &*group, name));
                keys.iter().filter_map(|key| self.table.get(key)).collect()
            };
            drop(self.recheck(entries));
        })
        .await;
    }

    /// Makes everything stale when the link goes down, tries it until it is up, and then checks all.
    pub(super) async fn follow_health(self: Arc<Self>) {
        let link = &self.context.upstream.config;
        let (mut health, mut last) = (link.health(), Health::Unknown);
        loop {
            let now = health.borrow_and_update().clone();
            if let Some(outage) = link.outage() {
                if discriminant(&now) != discriminant(&last) {
                    for entry in self.table.entries() {
                        self.update(&entry, |state| state.known.fail(outage.clone()));
                    }
                }
                link.ready().await;
                self.client.probe().await;
                last = Health::Down(String::new());
                continue;
            }
            if now != last && last != Health::Unknown {
                drop(self.recheck(self.table.entries()));
            }
            last = now;
            if health.changed().await.is_err() {
                return;
            }
        }
    }

    /// Checks those of `entries` that are followed, and has the others checked at their next read.
    pub(super) fn recheck(
        self: &Arc<Self>,
        entries: Vec<Arc<Entry>>,
    ) -> Vec<impl Future<Output = ()> + use<>> {
        let has_task = |entry: &&Arc<Entry>| {
            let mut state = entry.state.lock();
            if !state.has_task {
                state.checked = None;
            }
            state.has_task
        };
        entries.iter().filter(has_task).map(|entry| self.check_now(entry)).collect()
    }
}
