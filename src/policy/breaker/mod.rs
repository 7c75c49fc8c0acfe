//! Circuit breakers.

mod ejections;

pub use ejections::BreakerState;
pub(crate) use ejections::Ejections;
use serde_json::Value;

use super::Compile;
use crate::model::{RuleKind, Skipped};

#[derive(Default)]
pub(crate) struct BreakerRules;

impl Compile for BreakerRules {
    const KIND: RuleKind = RuleKind::CircuitBreaker;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}

#[derive(Default)]
pub(crate) struct Detectors;

impl Compile for Detectors {
    const KIND: RuleKind = RuleKind::FaultDetector;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}
