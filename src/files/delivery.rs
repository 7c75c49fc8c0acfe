//! Keeping one file in step with its source: stage, check, rename, reload.
//!
//! - The old file stays if the source is gone, empty or out of reach, or if the check fails.
//! - Content that the file has already causes no check and no reload.
//! - The agent's saved copy may be older than the file, so until the registry has answered once it
//!   only fills in for a file that does not exist.
//! - Whatever fails is tried again, ever more rarely, until it works or new content comes.

use std::{io, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout, timeout_at},
};

use super::{FileStatus, Options, command, stage::Target};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// A source that never rests is still delivered after this many times `settle`.
const MOST_SETTLES: u32 = 10;

/// What a source says now.
pub(super) struct Update {
    /// `None` if the registry gave nothing.
    pub version: Option<String>,
    /// The text, or why the old file must stay.
    pub content: Result<Arc<str>, String>,
    pub stale: bool,
    pub secret: bool,
    pub skipped: usize,
}

pub(super) struct Delivery {
    pub options: Options,
    pub target: Target,
    pub status: Arc<Mutex<FileStatus>>,
}

impl Delivery {
    pub(super) async fn run(self, mut updates: BoxStream<'static, Update>) {
        let Some(mut update) = updates.next().await else { return };
        let (mut retry, mut confirmed) = (FIRST_RETRY, false);
        loop {
            confirmed |= update.version.is_some() && !update.stale;
            let failed = !self.deliver(&update, confirmed).await;
            let next = if failed {
                timeout(retry, updates.next()).await
            } else {
                Ok(updates.next().await)
            };
            match next {
                Ok(Some(next)) => {
                    (update, retry) = (self.settle(next, &mut updates).await, FIRST_RETRY)
                }
                Ok(None) => return,
                Err(_) => retry = LAST_RETRY.min(retry * 2),
            }
        }
    }

    /// The last update of a burst.
    async fn settle(&self, mut update: Update, updates: &mut BoxStream<'static, Update>) -> Update {
        let settle = self.options.settle;
        let latest = Instant::now() + settle * MOST_SETTLES;
        while Instant::now() < latest
            && let Ok(Some(next)) =
                timeout_at(latest.min(Instant::now() + settle), updates.next()).await
        {
            update = next;
        }
        update
    }

    /// Says whether nothing is left to try again.
    async fn deliver(&self, update: &Update, confirmed: bool) -> bool {
        {
            let mut status = self.status.lock();
            status.fetched.clone_from(&update.version);
            status.skipped = update.skipped;
        }
        let installed = match &update.content {
            Ok(text) => self.install(text, update, confirmed).await,
            Err(_) => Ok(()),
        };
        let reloaded = self.reload(update.secret).await;
        let done = installed.is_ok() && reloaded.is_ok();
        self.report(installed.and(reloaded).err().or(update.content.clone().err()));
        done
    }

    async fn install(
        &self,
        text: &Arc<str>,
        update: &Update,
        confirmed: bool,
    ) -> Result<(), String> {
        let (content, secret) = (text.clone(), update.secret);
        if !self.on_disk(move |target| target.adopt(&content)).await? {
            if !confirmed && self.on_disk(|target| target.path.try_exists()).await? {
                return Err("the registry has not confirmed the saved content yet".into());
            }
            let content = text.clone();
            let staged = self.on_disk(move |target| target.stage(&content, secret)).await?;
            let check = command::run(&self.options.check, &staged, self.options.timeout).await;
            self.status.lock().check_output = shown(check.output, secret);
            check.result.map_err(|cause| format!("the check failed: {cause}"))?;
            let needs_reload = !self.options.reload.is_empty();
            self.on_disk(move |target| target.commit(staged, needs_reload)).await?;
            self.status.lock().writes += 1;
            tracing::info!(path = %self.target.path.display(), version = update.version, "wrote the file");
        }
        self.status.lock().applied.clone_from(&update.version);
        Ok(())
    }

    async fn reload(&self, secret: bool) -> Result<(), String> {
        let owed = self.on_disk(|target| Ok(target.owes_reload())).await?;
        self.status.lock().reload_pending = owed;
        if !owed {
            return Ok(());
        }
        let reload =
            command::run(&self.options.reload, &self.target.path, self.options.timeout).await;
        self.status.lock().reload_output = shown(reload.output, secret);
        reload.result.map_err(|cause| format!("the reload failed: {cause}"))?;
        self.on_disk(Target::reloaded).await?;
        let mut status = self.status.lock();
        (status.reloads, status.reload_pending) = (status.reloads + 1, false);
        Ok(())
    }

    fn report(&self, error: Option<String>) {
        let mut status = self.status.lock();
        if let Some(error) = &error
            && status.error.as_ref() != Some(error)
        {
            tracing::warn!(path = status.path, error, "the file is not up to date");
        }
        status.error = error;
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Target) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let target = self.target.clone();
        let done =
            spawn_blocking(move || work(&target)).await.unwrap_or_else(|error| Err(error.into()));
        done.map_err(|error| format!("cannot write the file: {error}"))
    }
}

/// A command may quote the file, so what it says of an encrypted one is not shown.
fn shown(output: String, secret: bool) -> Option<String> {
    let hidden = || "(not shown, as the file is encrypted)".into();
    (!output.is_empty()).then(|| if secret { hidden() } else { output })
}
