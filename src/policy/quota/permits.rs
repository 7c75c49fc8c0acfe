//! The slots that callers hold under concurrency rules, until they return them or they expire.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;

use super::Slot;

/// A permit's number is its expiry in milliseconds, then 64 random bits. So the first is the next
/// to expire, and no caller returns another's by mistake.
pub(crate) struct Permits {
    held: Mutex<BTreeMap<u128, Vec<Slot>>>,
    most: usize,
}

impl Permits {
    pub(crate) fn new(most: usize) -> Self {
        Self { held: Mutex::default(), most }
    }

    /// Keeps `slots` until `expiry`. At the bound it frees them and gives `None`.
    pub(crate) fn issue(&self, slots: Vec<Slot>, expiry: Duration, random: u64) -> Option<u128> {
        let mut held = self.held.lock();
        let permit = expiry.as_millis() << 64 | u128::from(random);
        (held.len() < self.most).then(|| {
            held.insert(permit, slots);
            permit
        })
    }

    /// Whether the permit was still held.
    pub(crate) fn release(&self, permit: u128) -> bool {
        self.held.lock().remove(&permit).is_some()
    }

    /// Frees what has expired, and says how many permits that was.
    pub(crate) fn expire(&self, now: Duration) -> usize {
        let mut held = self.held.lock();
        let live = held.split_off(&((now.as_millis() + 1) << 64));
        std::mem::replace(&mut *held, live).len()
    }

    pub(crate) fn len(&self) -> usize {
        self.held.lock().len()
    }
}
