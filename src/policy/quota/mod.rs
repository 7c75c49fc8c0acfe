//! Rate limits.

use serde_json::Value;

use super::Compile;
use crate::model::{RuleKind, Skipped};

#[derive(Default)]
pub(crate) struct RateLimits;

impl Compile for RateLimits {
    const KIND: RuleKind = RuleKind::RateLimit;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}
