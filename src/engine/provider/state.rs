//! One registration: what was last asked, and the next step towards it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    ledger::{Ledger, Standing, Write},
    life::{Life, Verdict},
    registration::Spec,
    shown::{Isolation, Shown},
};
use crate::{
    model::{Error, ErrorCode},
    upstream::provider::Outcome,
};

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

pub(super) enum Step {
    Rest,
    ReadRule,
    Read,
    Write(Write),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    In,
    Out,
    Gone,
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
    removed: bool,
    /// Since when reads have shown the instance out of rotation.
    pub out_since: Option<Instant>,

    /// Why the last read or write failed.
    pub error: Option<Error>,
    /// Why the last beat did.
    pub beat_error: Option<Error>,
    /// Why the last probe did.
    pub probe_error: Option<String>,
    /// Writes since the registry last showed what was asked.
    attempts: u32,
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
        let isolating = lags && (dead || wish.intent != Intent::Serve);
        let blank = Self::new(wish.spec.clone(), Ledger::restored(standing, isolating, now), now);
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

    fn goal(&self, now: Instant) -> Option<Goal> {
        match (self.wish.intent, self.life.verdict) {
            (Intent::Remove, _) => Some(Goal::Gone),
            _ if self.life.is_past(&self.wish.spec, now) => Some(Goal::Gone),
            (Intent::Drain, _) => Some(Goal::Out),
            (_, Verdict::Dead(_)) => self.ledger.touched.then_some(Goal::Out),
            (_, Verdict::Alive) if self.admission == Admission::Admitted => Some(Goal::In),
            _ => None,
        }
    }

    /// `embedded` says that the registry is in this process, where no other agent has left a mark.
    pub fn next(&mut self, embedded: bool, now: Instant) -> Step {
        if self.admission == Admission::Unknown && !self.is_vacant() {
            self.admission = Admission::RuleAsked;
            return Step::ReadRule;
        }
        let goal = self.goal(now).filter(|goal| *goal != Goal::Gone || self.ledger.touched);
        let Some(goal) = goal.filter(|_| self.ledger.in_flight.is_none()) else {
            return Step::Rest;
        };
        self.retry_at.take_if(|at| *at <= now);
        let write = match self.ledger.listed {
            None => None,
            Some(_) => match self.write_for(goal) {
                None => {
                    self.rest();
                    return Step::Rest;
                }
                write => write,
            },
        };
        // A removal keeps nothing, and values that the app asked for replace an operator's anyway.
        let may_skip_read = |write: &Write| {
            let first_try = self.attempts == 0 && (embedded || !self.ledger.in_doubt());
            first_try && (write.removes || (self.unwritten && write.isolate.is_none()))
        };
        match (write, self.look) {
            _ if self.retry_at.is_some() => Step::Rest,
            (Some(write), look) if look == Look::Done || may_skip_read(&write) => {
                Step::Write(write)
            }
            (_, Look::None | Look::Done) => {
                self.look = Look::Wanted;
                Step::Read
            }
            _ => Step::Rest,
        }
    }

    fn rest(&mut self) {
        (self.look, self.error, self.retry_at) = (Look::None, None, None);
        if self.ledger.is_verified() {
            self.attempts = 0;
        }
    }

    fn write_for(&self, goal: Goal) -> Option<Write> {
        let (spec, Ledger { standing, view, .. }) = (&self.wish.spec, &self.ledger);
        let values = standing.values.as_ref().filter(|_| !self.unwritten).unwrap_or(&spec.values);
        let requested =
            if self.unwritten { spec.isolated } else { standing.isolation == Isolation::App };
        let isolation = match goal {
            _ if standing.isolation == Isolation::Operator => Isolation::Operator,
            _ if requested => Isolation::App,
            Goal::In => Isolation::None,
            Goal::Out | Goal::Gone => Isolation::Agent,
        };
        let needed = match (goal, view) {
            (_, None) => goal == Goal::In,
            // One that is back after a sure removal, and unmarked, was registered by somebody else.
            (Goal::Gone, Some(view)) => {
                !self.removed || self.ledger.in_doubt() || view.isolation.is_marked()
            }
            (_, Some(view)) => {
                self.unwritten
                    || (view.isolation, view.digest, view.tidy)
                        != (isolation, values.digest(), true)
                    || (goal == Goal::In && !view.healthy)
            }
        };
        needed.then(|| Write {
            removes: goal == Goal::Gone,
            ..self.ledger.plan(values.clone(), isolation, self.life.is_alive())
        })
    }

    /// Takes in a read that began at `asked`, and says whether it shows the instance lost.
    pub fn observe(&mut self, listed: Option<Shown>, asked: Instant, lag: Duration) -> bool {
        let is_out = |shown: &Option<Shown>| {
            shown.as_ref().is_none_or(|shown| shown.isolation != Isolation::None)
        };
        let listed_out = is_out(&listed);
        // A registration that has yet to show is not an instance that has gone.
        let yet_to_show = listed.is_none();
        let lost = self.ledger.observe(listed, asked, lag);
        let Ledger { view, in_flight, .. } = &self.ledger;
        let out =
            listed_out && is_out(view) && in_flight.is_none() && yet_to_show == view.is_none();
        self.out_since = out.then(|| self.out_since.unwrap_or_else(Instant::now));
        if self.look == Look::Begun {
            self.look = Look::Done;
        }
        lost && !self.is_removed()
    }

    /// Takes in how the write in flight went. It was planned when `calls` had been made.
    pub fn written(&mut self, calls: u64, outcome: Outcome, now: Instant) {
        let removes = self.ledger.in_flight.as_ref().is_some_and(|write| write.removes);
        self.ledger.end(outcome.result.is_ok(), outcome.unanswered, now);
        (self.look, self.out_since) = (Look::None, None);
        if outcome.result.is_ok() {
            (self.removed, self.beat_at) = (removes, now);
            self.unwritten &= calls != self.calls || removes;
            if removes && self.is_removed() {
                self.ledger.standing.isolation = Isolation::None;
            }
        }
        if calls == self.calls {
            self.attempted(outcome.result.err(), now);
        }
    }

    /// Spaces out attempts that fail, and those that the registry takes but never shows.
    pub fn attempted(&mut self, error: Option<Error>, now: Instant) {
        let passing = error.as_ref().is_some_and(|error| !is_refusal(error));
        let longest = Duration::from_secs(if passing { 1 } else { 30 });
        let pause = Duration::from_millis(100 << self.attempts.min(10)).min(longest);
        self.retry_at = (error.is_some() || self.attempts > 2).then(|| now + pause);
        self.attempts = self.attempts.saturating_add(1);
        (self.error, self.look) = (error, Look::None);
    }

    /// Whether the registry should hear a beat for it.
    pub fn beats(&self) -> bool {
        let Ledger { listed, view, touched, .. } = &self.ledger;
        self.life.is_alive()
            && !self.is_removed()
            && *touched
            && (view.is_some() || listed.is_none())
    }

    /// Whether the registry has taken the removal.
    pub fn is_gone(&self) -> bool {
        let Ledger { listed, touched, in_flight, .. } = &self.ledger;
        let nothing_left = listed.is_some() && self.write_for(Goal::Gone).is_none();
        self.is_removed() && in_flight.is_none() && (!touched || nothing_left)
    }

    /// Whether nothing is left to do or to remember.
    pub fn is_finished(&self) -> bool {
        self.is_gone() && self.ledger.is_verified()
    }
}

/// Whether the registry said no, rather than nothing or "later".
pub(super) fn is_refusal(error: &Error) -> bool {
    !matches!(error.code(), ErrorCode::UpstreamUnavailable | ErrorCode::Overloaded)
}
