//! Warm-up: a new instance's weight climbs to its full value.
//!
//! - If any rule has metadata, an instance takes the first rule with which it shares a pair, or none.
//!   Otherwise the first rule covers all.
//! - Within the interval the weight is `ceil((age / interval) ^ curvature × weight)`.
//! - A creation time a little ahead of the clock is age 0. One more than the interval ahead shows
//!   that the registry is in another time zone, and must not starve the instance for hours.
//! - Overload protection leaves all weights alone while too many instances are warming.

use std::sync::Arc;

use serde::Deserialize;

use super::{Lossless, Rule};
use crate::model::Instance;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WarmUp {
    enable: bool,
    interval_second: u32,
    curvature: u32,
    enable_overload_protection: bool,
    overload_protection_threshold: u32,
}

impl WarmUp {
    /// How far the instance has come, from 0 to below 1, while it is warming.
    fn progress(&self, instance: &Instance, now: i64) -> Option<f64> {
        let age = now.saturating_sub(instance.created?);
        (age.unsigned_abs() < self.interval_second.into())
            .then(|| age.max(0) as f64 / f64::from(self.interval_second))
    }

    fn weight(&self, instance: &Instance, now: i64) -> Option<u32> {
        let curvature = if self.curvature == 0 { 2 } else { self.curvature };
        let share = self.progress(instance, now)?.powf(curvature.into());
        Some((share * f64::from(instance.weight)).ceil() as u32)
    }
}

impl Lossless {
    pub(crate) fn warms_up(&self) -> bool {
        self.rules.iter().any(|rule| rule.warm_up.enable)
    }

    /// The weights of `routed` at Unix second `now`, if warm-up lowers any and leaves some above 0.
    /// `all` are the service's instances.
    pub(crate) fn warm_weights<'a>(
        &self,
        routed: impl Iterator<Item = &'a Arc<Instance>>,
        all: &[Arc<Instance>],
        now: i64,
    ) -> Option<Vec<u32>> {
        let mut lowered = false;
        let weigh = |instance: &Arc<Instance>| {
            let weight = self.warm_up_of(instance).and_then(|rule| rule.weight(instance, now));
            lowered |= weight.is_some();
            weight.unwrap_or(instance.weight)
        };
        let weights: Vec<_> = routed.map(weigh).collect();
        (lowered && weights.iter().any(|weight| *weight > 0) && !self.overloaded(all, now))
            .then_some(weights)
    }

    fn by_metadata(&self) -> bool {
        self.rules.iter().any(|rule| !rule.metadata.is_empty())
    }

    fn warm_up_of(&self, instance: &Instance) -> Option<&WarmUp> {
        let shares_pair = |rule: &&Rule| {
            rule.metadata.iter().any(|(key, value)| instance.metadata.get(key) == Some(value))
        };
        let rule = if self.by_metadata() {
            self.rules.iter().find(shares_pair)
        } else {
            self.rules.first()
        };
        Some(&rule?.warm_up).filter(|warm_up| warm_up.enable)
    }

    /// Of several rules, all must ask for protection, and the highest threshold counts.
    fn overloaded(&self, all: &[Arc<Instance>], now: i64) -> bool {
        let (mut warming, mut threshold) = (0, 0);
        for instance in all {
            let Some(rule) = self.warm_up_of(instance) else { continue };
            if !rule.enable_overload_protection {
                return false;
            }
            threshold = threshold.max(rule.overload_protection_threshold as usize);
            warming += usize::from(rule.progress(instance, now).is_some());
        }
        let percent = 100 * warming / all.len().max(1);
        if self.by_metadata() { threshold > 0 && percent > threshold } else { percent >= threshold }
    }
}
