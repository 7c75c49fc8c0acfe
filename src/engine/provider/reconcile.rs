//! The next step from what the registry shows towards what was asked.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    ledger::{Ledger, Write},
    life::Verdict,
    shown::{Isolation, Shown},
    state::{Admission, Intent, Look, State},
};
use crate::{
    model::{Error, ErrorCode},
    upstream::provider::Outcome,
};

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

impl State {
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
