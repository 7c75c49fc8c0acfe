//! Running totals of weights, for the `hash` and `round_robin` balancers.

/// Steps of this share of a cycle spread each instance's turns most evenly.
const GOLDEN_SHARE: f64 = 0.618_033_988_749_895;

pub(crate) struct Totals {
    totals: Box<[u64]>,
    /// Shares no factor with the last total, so a cycle visits every unit of weight once.
    stride: u64,
}

impl Totals {
    pub(super) fn new(weights: &[u32]) -> Self {
        Self::in_units(weights, 1)
    }

    /// With the shortest cycle: weights of 200 and 100 take three turns.
    pub(super) fn reduced(weights: &[u32]) -> Self {
        Self::in_units(weights, weights.iter().copied().map(u64::from).fold(0, gcd).max(1))
    }

    fn in_units(weights: &[u32], unit: u64) -> Self {
        let mut total = 0;
        let add = |weight: &u32| {
            total += u64::from(*weight) / unit;
            total
        };
        let totals: Box<[_]> = weights.iter().map(add).collect();
        let all_equal = total == totals.len() as u64;
        let from = if all_equal { 1 } else { (total as f64 * GOLDEN_SHARE) as u64 };
        Self { totals, stride: (from..total).find(|stride| gcd(*stride, total) == 1).unwrap_or(1) }
    }

    /// polaris-go takes the first total at or above the remainder, not the first above it.
    pub(super) fn by_hash(&self, hash: u64) -> Option<usize> {
        let unit = hash.checked_rem(*self.totals.last()?)?;
        Some(self.totals.partition_point(|total| *total < unit))
    }

    pub(super) fn in_turn(&self, turn: u64) -> Option<usize> {
        let cycle = u128::from(*self.totals.last()?);
        let unit = (u128::from(turn) * u128::from(self.stride)).checked_rem(cycle)? as u64;
        Some(self.totals.partition_point(|total| *total <= unit))
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
