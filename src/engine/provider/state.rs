//! One registration: what was last asked, how far that has got, and what of it is kept on disk.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    ledger::{Ledger, Standing},
    life::Life,
    spec::Spec,
};
use crate::model::Error;

/// A further owner takes the place of the oldest, which has most likely crashed.
const MOST_OWNERS: usize = 64;

/// What the last call asked for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Wish {
    pub spec: Arc<Spec>,
    pub intent: Intent,
    pub owners: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Intent {
    Serve,
    Drain,
    Remove,
}

/// How far a wish has got, as kept on disk.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    unwritten: bool,
    admitted: bool,
    dead: bool,
    standing: Standing,
}

/// A registration's file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub wish: Wish,
    progress: Progress,
}

/// Whether a lossless rule still keeps a new process out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Unknown,
    RuleAsked,
    Delayed,
    Admitted,
}

/// The read that must come before a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    None,
    Wanted,
    Begun,
    Done,
}

pub(super) struct State {
    pub wish: Wish,
    /// Counts calls that changed the wish.
    pub calls: u64,
    /// The app has asked for values that the registry has not yet acknowledged.
    pub unwritten: bool,
    pub admission: Admission,
    pub life: Life,
    pub ledger: Ledger,
    pub look: Look,
    /// The last write removed the instance.
    pub removed: bool,
    /// Since when reads have shown the instance out of rotation.
    pub out_since: Option<Instant>,

    /// Why the last read or write failed.
    pub error: Option<Error>,
    /// Why the last beat did.
    pub beat_error: Option<Error>,
    /// Why the last probe did.
    pub probe_error: Option<String>,
    /// Writes since the registry last showed what was asked.
    pub attempts: u32,
    pub retry_at: Option<Instant>,
    pub beat_at: Instant,
    pub writer_running: bool,

    /// What the file holds, if there is one.
    pub saved: Option<Record>,
    pub save_queued: bool,
    /// It has left the table: a call that still has it must look again.
    pub forgotten: bool,
    pub probing: Option<CancellationToken>,
    pub delaying: Option<CancellationToken>,
    pub holding: Option<CancellationToken>,
}

impl State {
    /// One of which nothing is asked yet.
    pub fn new(spec: Arc<Spec>, ledger: Ledger, now: Instant) -> Self {
        Self {
            wish: Wish { spec, intent: Intent::Remove, owners: Vec::new() },
            calls: 0,
            unwritten: false,
            admission: Admission::Unknown,
            life: Life::new(),
            ledger,
            look: Look::None,
            removed: false,
            out_since: None,
            error: None,
            beat_error: None,
            probe_error: None,
            attempts: 0,
            retry_at: None,
            beat_at: now,
            writer_running: false,
            saved: None,
            save_queued: false,
            forgotten: false,
            probing: None,
            delaying: None,
            holding: None,
        }
    }

    /// `lags` says whether the registry may not yet show the last run's last write.
    pub fn restored(record: Record, lags: bool, now: Instant) -> Self {
        let Record { wish, progress: Progress { unwritten, admitted, dead, standing } } =
            record.clone();
        let ledger = Ledger::restored(standing, lags, !dead && wish.intent == Intent::Serve, now);
        let blank = Self::new(wish.spec.clone(), ledger, now);
        Self {
            life: Life::restored(&wish.spec, dead, now),
            admission: if admitted { Admission::Admitted } else { Admission::Unknown },
            saved: Some(record),
            wish,
            unwritten,
            ..blank
        }
    }

    pub fn record(&self) -> Record {
        let progress = Progress {
            unwritten: self.unwritten,
            admitted: self.admission == Admission::Admitted,
            dead: !self.life.is_alive(),
            standing: self.ledger.to_save(),
        };
        Record { wish: self.wish.clone(), progress }
    }

    pub fn is_removed(&self) -> bool {
        self.wish.intent == Intent::Remove
    }

    /// Whether a registration now would be that of a new process.
    pub fn is_vacant(&self) -> bool {
        self.wish.intent != Intent::Serve || !self.life.is_alive()
    }

    /// The record that registering `spec` leads to.
    pub fn registering(&self, spec: Arc<Spec>, owner: Option<&str>) -> Record {
        let mut owners = if self.is_vacant() { Vec::new() } else { self.wish.owners.clone() };
        owners.retain(|known| Some(known.as_str()) != owner);
        owners.extend(owner.map(String::from));
        owners.drain(..owners.len().saturating_sub(MOST_OWNERS));
        let mut progress = self.record().progress;
        progress.unwritten = true;
        progress.admitted &= !self.is_vacant();
        progress.dead &= spec.probe.is_some();
        Record { wish: Wish { spec, intent: Intent::Serve, owners }, progress }
    }

    /// The record once `owner` has left: with `intent`, unless another owner is still there.
    pub fn leaving(&self, intent: Intent, owner: Option<&str>) -> Record {
        let mut record = self.record();
        let Wish { owners, intent: asked, .. } = &mut record.wish;
        owners.retain(|known| owner.is_some_and(|owner| owner != known));
        if owners.is_empty() {
            *asked = intent;
        }
        record
    }

    pub fn ask(&mut self, wish: Wish) {
        self.wish = wish;
        self.calls += 1;
        self.error = None;
        self.start_over();
    }

    /// The goal has changed, so earlier failures and reads no longer count.
    pub fn start_over(&mut self) {
        (self.attempts, self.retry_at, self.look) = (0, None, Look::None);
    }
}
