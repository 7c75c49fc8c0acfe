//! What the registry holds for one instance, as far as the agent's writes and reads can tell.
//!
//! - Values that a read shows are an operator's, and stand, unless the agent wrote or replaced them
//!   itself a moment ago.
//! - A read that began within the registry's lag of a write may not show that write.
//! - A write that got no answer may land later, over newer ones. That is *doubt*, and it ends with a
//!   read that begins half a minute on and shows nothing amiss.
//! - A write leaves isolation alone unless it must change it, so it cannot lift one that is unseen.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::shown::{Isolation, Shown, Values};

const DOUBT: Duration = Duration::from_secs(30);
/// Replaced values that show this many lags after the write were put back by an operator.
const LONGEST_LAGS: u32 = 6;
const MOST_RECENT: usize = 64;

/// What must outlast a restart of the agent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    /// The app's values as an operator has left them. `None` until a write is acknowledged.
    pub values: Option<Arc<Values>>,
    /// The isolation that stands while the app serves.
    pub isolation: Isolation,
    /// Digests of values that the agent has lately written or replaced.
    recent: Vec<u64>,
    doubt: Option<Doubt>,
}

/// What writes that may still land would do.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Doubt {
    isolates: bool,
    /// Leaves isolation as it is, and wipes the mark.
    unmarks: bool,
}

#[derive(Clone)]
pub(super) struct Write {
    pub values: Arc<Values>,
    pub isolation: Isolation,
    /// `None` leaves the registry's flag as it is.
    pub isolate: Option<bool>,
    pub healthy: bool,
    /// Deregisters afterwards.
    pub removes: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub standing: Standing,
    /// What the last read showed; `None` before the first.
    pub listed: Option<Option<Shown>>,
    /// That, with the writes that it may not show yet.
    pub view: Option<Shown>,
    pub in_flight: Option<Write>,
    /// Whether the registry may hold something that this agent wrote.
    pub touched: bool,
    /// When the last write ended, until a read has borne it out.
    written_at: Option<Instant>,
    doubt_until: Option<Instant>,
    /// When the agent restarted, if the last run may have only just registered the instance.
    restarted_at: Option<Instant>,
}

impl Ledger {
    /// After a restart. If the registry `lags`, it may not yet show the last run's last write, which
    /// put the instance in rotation if it was `serving`, and else took it out.
    pub fn restored(mut standing: Standing, lags: bool, serving: bool, now: Instant) -> Self {
        let (isolating, restarted_at) = (lags && !serving, (lags && serving).then_some(now));
        if isolating || !standing.recent.is_empty() {
            standing.doubt.get_or_insert_default().isolates |= isolating;
        }
        let doubt_until = standing.doubt.map(|_| now + DOUBT);
        Self { standing, touched: true, doubt_until, restarted_at, ..Self::default() }
    }

    /// Without the digest of the standing values, whose coming and going is not worth a save.
    pub fn to_save(&self) -> Standing {
        let mut standing = self.standing.clone();
        if !standing.recent.is_empty() {
            let current = standing.values.as_deref().map(Values::digest);
            standing.recent.retain(|digest| Some(*digest) != current);
        }
        standing
    }

    pub fn in_doubt(&self) -> bool {
        self.standing.doubt.is_some()
    }

    /// Whether a read has borne out every write.
    pub fn is_verified(&self) -> bool {
        self.written_at.is_none() && self.in_flight.is_none() && !self.in_doubt()
    }

    /// Whether a read that begins now would help to verify.
    pub fn wants_read(&self, now: Instant, lag: Duration) -> bool {
        !self.is_verified() && self.written_at.is_none_or(|at| now > at + lag)
    }

    /// The write that brings about `values` and `isolation`.
    pub fn plan(&self, values: Arc<Values>, isolation: Isolation, healthy: bool) -> Write {
        let before = self.view.as_ref().map_or(Isolation::None, |view| view.isolation);
        let ours = before.is_marked() || self.standing.doubt.is_some_and(|doubt| doubt.isolates);
        let isolate = match isolation {
            Isolation::None => ours.then_some(false),
            Isolation::Operator if before == Isolation::Operator => None,
            _ => Some(true),
        };
        Write { values, isolation, isolate, healthy, removes: false }
    }

    pub fn begin(&mut self, write: &Write) {
        let replaced = self.view.as_ref().map(|view| view.digest);
        for digest in replaced.into_iter().chain([write.values.digest()]) {
            self.remember(digest);
        }
        if let Some(doubt) = &mut self.standing.doubt {
            doubt.isolates |= write.isolation.is_marked();
        }
        self.in_flight = Some(write.clone());
    }

    pub fn end(&mut self, acknowledged: bool, unanswered: bool, now: Instant) {
        let Some(write) = self.in_flight.take() else { return };
        if acknowledged || unanswered {
            (self.touched, self.written_at) = (true, Some(now));
        }
        if unanswered {
            let doubt = self.standing.doubt.get_or_insert_default();
            doubt.isolates |= write.isolation.is_marked();
            doubt.unmarks |= write.isolate.is_none();
            self.doubt_until = Some(now + DOUBT);
        }
        if !acknowledged {
            return;
        }
        let Write { values, isolation, healthy, .. } = write;
        if isolation != Isolation::Agent {
            self.standing.isolation = isolation;
        } else if !write.removes {
            self.standing.isolation = Isolation::None;
        }
        self.standing.values = Some(values.clone());
        match write.removes {
            true => self.view = None,
            false => self.expect(values, isolation, healthy),
        }
    }

    /// Puts into the view what a read may not show yet.
    fn expect(&mut self, values: Arc<Values>, isolation: Isolation, healthy: bool) {
        self.view = Some(Shown { digest: values.digest(), values, isolation, tidy: true, healthy });
    }

    /// Takes in a read that began at `asked`, and says whether it shows the instance lost.
    pub fn observe(&mut self, listed: Option<Shown>, asked: Instant, lag: Duration) -> bool {
        if let Some(at) = self.restarted_at.take().filter(|at| asked <= *at + lag)
            && let (None, Some(values)) = (&listed, self.standing.values.clone())
        {
            self.expect(values, self.standing.isolation, true);
            self.written_at = Some(at);
        }
        let began_within = |span| self.written_at.is_some_and(|at| asked <= at + span);
        let lagging = self.in_flight.is_some() || began_within(lag);
        let overdue = !lagging && !began_within(lag * LONGEST_LAGS);
        if overdue && !self.in_doubt() && self.agrees() {
            self.standing.recent.clear();
        }
        let mut shown = listed.clone();
        self.listed = Some(listed);
        if let Some(shown) = &mut shown {
            self.adopt_values(shown);
            self.attribute_isolation(shown, lagging);
        }
        if lagging {
            return false;
        }
        let lost = self.view.is_some() && shown.is_none();
        (self.view, self.written_at) = (shown, None);
        if self.agrees() {
            if self.doubt_until.is_none_or(|until| asked > until) {
                (self.standing.doubt, self.doubt_until) = (None, None);
                self.standing.recent = Vec::new();
            }
        } else if !self.standing.recent.is_empty() {
            self.written_at = asked.checked_sub(lag);
        }
        lost
    }

    /// Whether the view shows no trace of an earlier write.
    fn agrees(&self) -> bool {
        let standing = self.standing.values.as_deref().map(Values::digest);
        self.view
            .as_ref()
            .is_none_or(|view| view.tidy && standing.is_none_or(|it| it == view.digest))
    }

    fn adopt_values(&mut self, shown: &Shown) {
        let Some(standing) = self.standing.values.as_deref().map(Values::digest) else { return };
        if shown.digest == standing || self.standing.recent.contains(&shown.digest) {
            return;
        }
        match self.in_doubt() {
            true => self.remember(standing),
            false => self.standing.recent.retain(|digest| *digest != standing),
        }
        self.standing.values = Some(shown.values.clone());
        if let Some(view) = &mut self.view {
            (view.values, view.digest) = (shown.values.clone(), shown.digest);
        }
    }

    fn attribute_isolation(&mut self, shown: &mut Shown, lagging: bool) {
        let Standing { isolation: standing, doubt, .. } = &mut self.standing;
        let mark_may_be_lost = doubt.is_some_and(|doubt| doubt.isolates && doubt.unmarks);
        if shown.isolation == Isolation::Operator
            && *standing != Isolation::Operator
            && mark_may_be_lost
        {
            (shown.isolation, shown.tidy) = (Isolation::Agent, false);
        }
        if shown.isolation.is_marked() {
            return;
        }
        if !lagging {
            // A late write may be what lifted the app's own isolation.
            if !(*standing == Isolation::App && doubt.is_some() && shown.tidy) {
                *standing = shown.isolation;
            }
        } else if let Some(view) = self.view.as_mut().filter(|view| !view.isolation.is_marked())
            && self.in_flight.as_ref().is_none_or(|write| write.isolate.is_none())
        {
            (*standing, view.isolation) = (shown.isolation, shown.isolation);
        }
    }

    fn remember(&mut self, digest: u64) {
        let recent = &mut self.standing.recent;
        recent.retain(|known| *known != digest);
        if recent.len() == MOST_RECENT {
            recent.remove(0);
        }
        recent.push(digest);
    }
}
