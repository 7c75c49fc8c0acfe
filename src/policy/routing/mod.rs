//! Routers.

use serde_json::Value;

use super::Compile;
use crate::model::{RuleKind, Skipped};

#[derive(Default)]
pub(crate) struct Routes;

impl Compile for Routes {
    const KIND: RuleKind = RuleKind::Routing;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}

#[derive(Default)]
pub(crate) struct Lanes;

impl Compile for Lanes {
    const KIND: RuleKind = RuleKind::Lanes;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}

#[derive(Default)]
pub(crate) struct NearbyRules;

impl Compile for NearbyRules {
    const KIND: RuleKind = RuleKind::Nearby;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}
