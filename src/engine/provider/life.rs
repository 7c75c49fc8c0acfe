//! Whether an app lives, by the evidence that its registration names.

use std::time::Duration;

use tokio::time::Instant;

use super::{LivenessKind, spec::Spec};

/// An app that beats once a TTL is not dead for being a moment late.
const LEEWAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Its first probe is under way.
    Unknown,
    Alive,
    Dead(Instant),
}

#[derive(Clone)]
pub(super) struct Life {
    pub verdict: Verdict,
    /// The last evidence of life.
    pub seen: Option<Instant>,
    pub holds: usize,
    /// Until when it lives with no further heartbeat, or with no hold.
    lease: Option<Instant>,
    failures: u32,
}

impl Life {
    pub fn new() -> Self {
        Self { verdict: Verdict::Unknown, seen: None, holds: 0, lease: None, failures: 0 }
    }

    /// After a restart, an app that lived has one TTL to show that it still does.
    pub fn restored(spec: &Spec, dead: bool, now: Instant) -> Self {
        let verdict = if dead { Verdict::Dead(now) } else { Verdict::Alive };
        Self { verdict, lease: (!dead).then(|| now + spec.ttl + LEEWAY), ..Self::new() }
    }

    pub fn is_alive(&self) -> bool {
        self.verdict == Verdict::Alive
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.verdict, Verdict::Dead(_))
    }

    /// Registering is evidence, unless a probe is to decide. A `newcomer` is not the process that
    /// earlier evidence was about.
    pub fn registered(&mut self, spec: &Spec, newcomer: bool, now: Instant) {
        if spec.probe.is_some() {
            if newcomer {
                (self.verdict, self.failures) = (Verdict::Unknown, 0);
            }
        } else if spec.liveness == LivenessKind::Connection && self.holds > 0 && !newcomer {
            self.shown_alive(now);
        } else {
            self.heartbeat(spec, now);
        }
    }

    pub fn heartbeat(&mut self, spec: &Spec, now: Instant) {
        self.lease = Some(now + spec.ttl + LEEWAY);
        self.shown_alive(now);
    }

    pub fn hold_opened(&mut self, spec: &Spec, now: Instant) {
        self.holds += 1;
        if spec.liveness == LivenessKind::Connection {
            self.lease = None;
            self.shown_alive(now);
        }
    }

    pub fn hold_closed(&mut self, spec: &Spec, now: Instant) {
        self.holds = self.holds.saturating_sub(1);
        if spec.liveness == LivenessKind::Connection {
            self.seen = Some(now);
            self.expire(spec, now);
        }
    }

    pub fn probed(&mut self, passed: bool, allowed_failures: u32, now: Instant) {
        if passed {
            self.failures = 0;
            return self.shown_alive(now);
        }
        self.failures = self.failures.saturating_add(1);
        if self.verdict == Verdict::Unknown
            || (self.is_alive() && self.failures >= allowed_failures)
        {
            self.verdict = Verdict::Dead(now);
        }
    }

    /// Ends a life whose lease has run out, and says whether it did.
    pub fn expire(&mut self, spec: &Spec, now: Instant) -> bool {
        let leased = match spec.liveness {
            LivenessKind::Heartbeat => true,
            LivenessKind::Connection => self.holds == 0,
            _ => false,
        };
        let lapsed = leased && self.is_alive() && self.lease.is_none_or(|lease| now >= lease);
        if lapsed {
            self.verdict = Verdict::Dead(now);
        }
        lapsed
    }

    /// Time in which the agent could hear nothing does not count against the app.
    pub fn excuse(&mut self, stall: Duration) {
        self.lease = self.lease.map(|lease| lease + stall);
    }

    /// Whether it has been dead for long enough to be removed.
    pub fn is_past(&self, spec: &Spec, now: Instant) -> bool {
        matches!(self.verdict, Verdict::Dead(since) if now >= since + spec.deregister_after)
    }

    fn shown_alive(&mut self, now: Instant) {
        (self.verdict, self.seen) = (Verdict::Alive, Some(now));
    }
}
