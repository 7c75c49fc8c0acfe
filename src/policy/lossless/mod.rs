//! Lossless rules: delayed registration and warm-up.

use serde_json::Value;

use super::Compile;
use crate::model::{RuleKind, Skipped};

#[derive(Default)]
pub(crate) struct Lossless;

impl Compile for Lossless {
    const KIND: RuleKind = RuleKind::Lossless;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}
