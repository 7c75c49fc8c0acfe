//! The rings of `ring_hash` and `l5cst`, point for point as polaris-go places them.

use std::{cmp::Reverse, fmt::Write, net::Ipv4Addr, sync::Arc};

use super::{hash64, l5_hash};
use crate::model::Instance;

/// How often a point whose place is taken is hashed again before it is dropped.
const REHASHES: usize = 5;

pub(crate) struct Ring {
    points: Box<[Point]>,
    owners: usize,
}

/// Packed, since a ring may have millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct Point {
    hash: u64,
    owner: u32,
}

impl Ring {
    pub(super) const POINT: usize = size_of::<Point>();

    /// The heaviest instance gets `most` points, and one far lighter maybe none.
    pub(super) fn by_id(instances: &[Arc<Instance>], most: u32) -> Self {
        let heaviest = instances.iter().map(|instance| instance.weight).max().unwrap_or(1);
        let mut points = place(
            instances,
            |weight| (f64::from(weight) / f64::from(heaviest) * f64::from(most)) as u32,
            |name, instance, number| write!(name, "{}{number}", instance.id),
            |name| hash64(name, 0),
        );
        points.sort_unstable();

        // Names can be equal: `o1` + `10` and `o11` + `0`. The first instance keeps the place.
        let mut moved = Vec::new();
        for rivals in points.chunk_by(|a, b| a.hash == b.hash) {
            let mut hash = rivals[0].hash;
            for rival in rivals.iter().skip(1).take(REHASHES) {
                hash = hash64(&hash.to_le_bytes(), 0);
                moved.push(Point { hash, owner: rival.owner });
            }
        }
        if !moved.is_empty() {
            points.dedup_by_key(|point| point.hash);
            points.extend(moved);
            points.sort_unstable();
        }
        Self::new(points, instances.len())
    }

    /// An instance gets a point for each unit of weight. A contested one goes to the larger weight,
    /// then the lower IPv4 address (other hosts come after), then the lower port.
    pub(super) fn by_address(instances: &[Arc<Instance>]) -> Self {
        let mut points = place(
            instances,
            |weight| weight,
            |name, instance, number| write!(name, "{}:{number}:{}", instance.host, instance.port),
            l5_hash,
        );
        let rank = |owner: u32| {
            let instance = &instances[owner as usize];
            let ip = instance.host.parse::<Ipv4Addr>().ok();
            (Reverse(instance.weight), ip.is_none(), ip, instance.port, owner)
        };
        points.sort_unstable_by(|a, b| {
            { a.hash }.cmp(&{ b.hash }).then_with(|| rank(a.owner).cmp(&rank(b.owner)))
        });
        points.dedup_by_key(|point| point.hash);
        Self::new(points, instances.len())
    }

    fn new(points: Vec<Point>, instances: usize) -> Self {
        let mut placed = vec![false; instances];
        for point in &points {
            placed[point.owner as usize] = true;
        }
        Self { points: points.into(), owners: placed.into_iter().filter(|has| *has).count() }
    }

    /// How many instances have a point.
    pub(super) fn owners(&self) -> usize {
        self.owners
    }

    /// Once round the ring, from the first point at or above `hash`.
    pub(super) fn owners_from(&self, hash: u64) -> impl Iterator<Item = usize> {
        let (below, above) = self.points.split_at(self.points.partition_point(|p| p.hash < hash));
        above.iter().chain(below).map(|point| point.owner as usize)
    }
}

fn place(
    instances: &[Arc<Instance>],
    count: impl Fn(u32) -> u32,
    write_name: impl Fn(&mut String, &Instance, u32) -> std::fmt::Result,
    hash: impl Fn(&[u8]) -> u64,
) -> Vec<Point> {
    let total = instances.iter().map(|instance| count(instance.weight) as usize).sum();
    let (mut points, mut name) = (Vec::with_capacity(total), String::new());
    for (owner, instance) in (0..).zip(instances) {
        for number in 0..count(instance.weight) {
            name.clear();
            let _infallible = write_name(&mut name, instance, number);
            points.push(Point { hash: hash(name.as_bytes()), owner });
        }
    }
    points
}
