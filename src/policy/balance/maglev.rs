//! A weighted Maglev table, slot for slot as polaris-go fills it.

use std::sync::Arc;

use super::hash64;
use crate::model::Instance;

const FREE: u32 = u32::MAX;

/// For each slot, the index of the instance that owns it.
pub(crate) struct Maglev(Box<[u32]>);

/// One instance's walk over the slots.
struct Walk {
    owner: u32,
    slot: usize,
    skip: usize,
    share: f64,
    target: f64,
}

impl Maglev {
    pub(crate) const DEFAULT_SIZE: u32 = 65537;

    /// `instances` are in id order; one of weight 0 gets no slot. `size` must be a prime.
    /// At the default size this takes some milliseconds.
    pub(crate) fn new(instances: &[Arc<Instance>], size: u32) -> Self {
        let total: u64 = instances.iter().map(|instance| u64::from(instance.weight)).sum();
        if total == 0 {
            return Self(Box::default());
        }
        let mut walks: Vec<_> = (0..)
            .zip(instances)
            .filter(|(_, instance)| instance.weight > 0)
            .map(|(owner, instance)| Walk {
                owner,
                slot: (hash64(instance.id.as_bytes(), 0) % u64::from(size)) as usize,
                skip: (hash64(instance.id.as_bytes(), 1) % u64::from(size - 1)) as usize + 1,
                share: f64::from(instance.weight) / total as f64,
                target: 0.0,
            })
            .collect();
        let largest = walks.iter().map(|walk| walk.share).fold(0.0, f64::max);

        let mut slots = vec![FREE; size as usize];
        let (mut free, mut round) = (size, 0.0);
        while free > 0 {
            round += 1.0;
            for walk in &mut walks {
                if free == 0 || round * walk.share < walk.target {
                    continue;
                }
                walk.target += largest;
                while slots[walk.slot] != FREE {
                    walk.slot += walk.skip;
                    if walk.slot >= slots.len() {
                        walk.slot -= slots.len();
                    }
                }
                slots[walk.slot] = walk.owner;
                free -= 1;
            }
        }
        Self(slots.into())
    }

    /// The index of the instance for `hash`, unless there is none to choose from.
    pub(crate) fn index(&self, hash: u64) -> Option<usize> {
        let slot = hash.checked_rem(self.0.len() as u64)?;
        self.0.get(slot as usize).map(|owner| *owner as usize)
    }
}
