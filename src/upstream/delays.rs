//! Growing, jittered delays between attempts. The only use of the unmaintained `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff};

/// Doubles from 100 ms to 2 s, each ±50%, and never gives up.
///
/// The cap lets registrations return within five seconds of a registry's; the jitter spreads a
/// fleet's return over three.
pub(crate) struct Delays(ExponentialBackoff);

impl Default for Delays {
    fn default() -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(100))
                .with_multiplier(2.0)
                .with_randomization_factor(0.5)
                .with_max_interval(Duration::from_secs(2))
                .with_max_elapsed_time(None)
                .build(),
        )
    }
}

impl Delays {
    pub(crate) fn next(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_jittered_cap_and_start_over() {
        let mut delays = Delays::default();
        let late: Vec<_> = (0..100).map(|_| delays.next().as_millis()).skip(6).collect();
        assert!(late.iter().all(|delay| (1000..=3000).contains(delay)), "{late:?}");
        assert!(late.iter().any(|delay| *delay != late[0]));
        delays.reset();
        assert!(delays.next() <= Duration::from_millis(151));
    }
}
