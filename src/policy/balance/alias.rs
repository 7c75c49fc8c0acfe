//! A draw by weight in constant time: Walker's alias method, in whole numbers so that it is exact.

use rand::{Rng, RngExt};

/// One column for each index, each `total` high and shared with at most one other index.
pub(crate) struct Alias {
    count: usize,
    total: u64,
    /// Empty when all weights are equal.
    columns: Box<[Column]>,
}

struct Column {
    own: u64,
    other: usize,
}

impl Alias {
    pub(super) fn new(weights: &[u32]) -> Self {
        let (count, total) = (weights.len(), weights.iter().copied().map(u64::from).sum());
        if weights.windows(2).all(|pair| pair[0] == pair[1]) {
            return Self { count, total, columns: Box::default() };
        }
        let column = |(other, weight)| Column { own: u64::from(weight) * count as u64, other };
        let mut columns: Box<[_]> = weights.iter().copied().enumerate().map(column).collect();
        let (mut short, mut tall): (Vec<_>, Vec<_>) =
            (0..count).partition(|at| columns[*at].own < total);
        while let (Some(taker), Some(giver)) = (short.pop(), tall.pop()) {
            columns[taker].other = giver;
            columns[giver].own -= total - columns[taker].own;
            if columns[giver].own < total { &mut short } else { &mut tall }.push(giver);
        }
        Self { count, total, columns }
    }

    pub(super) fn draw(&self, rng: &mut impl Rng) -> Option<usize> {
        let at = (self.count > 0).then(|| rng.random_range(0..self.count))?;
        Some(match self.columns.get(at) {
            Some(column) if rng.random_range(0..self.total) >= column.own => column.other,
            _ => at,
        })
    }
}
