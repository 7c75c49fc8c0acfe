//! All that the agent holds of one service. Lookups read it without a lock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU16, AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use arc_swap::{ArcSwapOption, Guard};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Needs,
    slot::{AnySlot, Slot},
    subscription::Subscription,
};
use crate::{
    engine::{breakers, lookup},
    model::{Degraded, Freshness, InstanceList, RuleKind, ServiceInfo, ServiceKey},
    policy::{
        admission::Lists,
        breaker::{BreakerRules, Detectors},
        lossless::Lossless,
        quota::RateLimits,
        routing::{Lanes, NearbyRules, Routes},
    },
    upstream::{Reply, Topic},
};

/// How long the last list outlasts an empty one that followed an outage.
const HOLD_AFTER_EMPTY: Duration = Duration::from_secs(60);

pub(crate) struct Service {
    pub key: ServiceKey,
    pub(super) instances: ArcSwapOption<InstanceList>,
    /// Only the entry of a namespace, whose name is empty, has this.
    pub(super) listing: ArcSwapOption<Vec<ServiceInfo>>,
    pub routes: Slot<Routes>,
    pub lanes: Slot<Lanes>,
    pub nearby: Slot<NearbyRules>,
    pub lossless: Slot<Lossless>,
    pub rate_limits: Slot<RateLimits>,
    pub lists: Slot<Lists>,
    pub breaker_rules: Slot<BreakerRules>,
    pub detectors: Slot<Detectors>,

    // State that outlives a swap.
    pub lookup: lookup::State,
    pub breakers: breakers::State,

    /// The topics that are known to be current: a lookup that needs no others asks nothing more.
    trusted: AtomicU16,
    held_after_empty: AtomicBool,
    /// Set by lookups and cleared by the schedule, which spares lookups a look at the clock.
    pub(super) used: AtomicBool,
    pub(super) holds: AtomicUsize,
    generation: AtomicU64,
    changed: watch::Sender<()>,
    pub(super) subscription: Mutex<Subscription>,
}

/// Keeps a service cached and polled as if in use.
pub(crate) struct Hold(Arc<Service>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Service {
    pub(super) fn new(key: ServiceKey) -> Self {
        Self {
            key,
            instances: ArcSwapOption::empty(),
            listing: ArcSwapOption::empty(),
            routes: Slot::default(),
            lanes: Slot::default(),
            nearby: Slot::default(),
            lossless: Slot::default(),
            rate_limits: Slot::default(),
            lists: Slot::default(),
            breaker_rules: Slot::default(),
            detectors: Slot::default(),
            lookup: lookup::State::default(),
            breakers: breakers::State::default(),
            trusted: AtomicU16::new(0),
            held_after_empty: AtomicBool::new(false),
            used: AtomicBool::new(false),
            holds: AtomicUsize::new(0),
            generation: AtomicU64::new(0),
            changed: watch::Sender::new(()),
            subscription: Mutex::new(Subscription::new(Instant::now())),
        }
    }

    /// `None` before the first answer and for an unknown service; `Cache::absence` tells which.
    pub(crate) fn instances(&self) -> Guard<Option<Arc<InstanceList>>> {
        self.instances.load()
    }

    pub(crate) fn slot(&self, kind: RuleKind) -> &dyn AnySlot {
        match kind {
            RuleKind::Routing => &self.routes,
            RuleKind::RateLimit => &self.rate_limits,
            RuleKind::CircuitBreaker => &self.breaker_rules,
            RuleKind::FaultDetector => &self.detectors,
            RuleKind::Lanes => &self.lanes,
            RuleKind::Nearby => &self.nearby,
            RuleKind::Lossless => &self.lossless,
            RuleKind::BlockAllowLists => &self.lists,
        }
    }

    /// Notes a use, and tells whether `needs` are current. If not, call `Cache::load`.
    pub(crate) fn is_current(&self, needs: Needs) -> bool {
        if !self.used.load(Ordering::Relaxed) {
            self.used.store(true, Ordering::Relaxed);
        }
        self.trusted().covers(needs)
    }

    /// Whether the registry has ever answered for `needs`, in this run or an earlier one.
    pub(crate) fn is_loaded(&self, needs: Needs) -> bool {
        self.trusted().covers(needs) || self.subscription.lock().loaded.covers(needs)
    }

    /// Of an answer made from `needs`. One that lacks any of them is stale.
    pub(crate) fn freshness(&self, needs: Needs) -> Freshness {
        let mut freshness = Freshness::default();
        if !self.trusted().covers(needs) {
            freshness = Freshness::stale_for(self.subscription.lock().confirmed.elapsed());
        }
        if needs.covers(Needs::INSTANCES) && self.held_after_empty.load(Ordering::Acquire) {
            freshness.degraded = Some(Degraded::HeldAfterEmpty);
        }
        freshness
    }

    /// Rises after every swap and breaker change, so what is derived from them can be kept until then.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Wakes on every change of content, breakers or freshness.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        self.holds.fetch_add(1, Ordering::Relaxed);
        Hold(self.clone())
    }

    /// Announces a swap that has been made.
    pub(crate) fn publish(&self) {
        self.generation.fetch_add(1, Ordering::Release);
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.changed.send_replace(());
    }

    pub(super) fn trusted(&self) -> Needs {
        Needs(self.trusted.load(Ordering::Acquire))
    }

    /// Call with the subscription locked, after any change to it.
    pub(super) fn retrust(&self, subscription: &Subscription) {
        let trusted = subscription.trusted();
        if self.trusted.swap(trusted.0, Ordering::AcqRel) != trusted.0 {
            self.wake();
        }
    }

    /// Whether there is nothing here worth keeping, as for a mistyped name.
    pub(super) fn is_vacant(&self) -> bool {
        self.instances.load().is_none()
            && self.listing.load().as_ref().is_none_or(|listing| listing.is_empty())
            && RuleKind::ALL.iter().all(|kind| self.slot(*kind).served().is_none())
    }

    /// Takes in the registry's answer on one topic.
    pub(super) fn accept(&self, topic: Topic, reply: Reply, mut revision: String) {
        let swapped = match reply {
            Reply::Refused(error) => {
                let mut subscription = self.subscription.lock();
                subscription.refused(topic, error);
                self.retrust(&subscription);
                return self.wake();
            }
            Reply::Unchanged => None,
            Reply::Instances(list) => {
                let swapped = self.accept_instances(list);
                if self.held_after_empty.load(Ordering::Acquire) {
                    // Ask in full again, so that a later answer can end the hold.
                    revision.clear();
                }
                Some(swapped)
            }
            Reply::Services(mut listing) => {
                listing.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
                let listing = Some(Arc::new(listing));
                Some(self.listing.swap(listing.clone()) != listing)
            }
            Reply::Rules(kind, document) => Some(self.slot(kind).replace(&self.key, &document)),
        };
        if swapped == Some(true) {
            self.publish();
        }
        let mut subscription = self.subscription.lock();
        subscription.unsaved |= swapped == Some(true) || !subscription.loaded.covers(topic.into());
        subscription.answered(topic, swapped.map(|_| revision), Instant::now());
        self.retrust(&subscription);
    }

    /// An empty list on a steady connection is true. One that follows an outage may come from a
    /// registry that has lost its data, so the last list stands for a while.
    fn accept_instances(&self, list: Option<InstanceList>) -> bool {
        let old = self.instances.load_full();
        let emptied = list.as_ref().is_none_or(|list| list.instances.is_empty())
            && old.as_ref().is_some_and(|old| !old.instances.is_empty());
        let now = Instant::now();
        let mut subscription = self.subscription.lock();
        let after_outage = !subscription.in_contact.covers(Needs::INSTANCES);
        let until = subscription.held_until.or(after_outage.then(|| now + HOLD_AFTER_EMPTY));
        subscription.held_until = until.filter(|until| emptied && now < *until);
        let held = subscription.held_until.is_some();
        drop(subscription);

        let differs = old.map(|old| old.revision) != list.as_ref().map(|list| list.revision);
        if differs && !held {
            self.instances.store(list.map(Arc::new));
        }
        let was_held = self.held_after_empty.swap(held, Ordering::AcqRel);
        if held && !was_held {
            tracing::warn!(service = %self.key, "empty after an outage: keeping the last list");
        }
        (differs && !held) || held != was_held
    }
}
