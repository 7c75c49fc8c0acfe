//! Block and allow lists.

use serde_json::Value;

use super::Compile;
use crate::model::{RuleKind, Skipped};

#[derive(Default)]
pub(crate) struct Lists;

impl Compile for Lists {
    const KIND: RuleKind = RuleKind::BlockAllowLists;

    fn compile(_: &Value, _: &mut Vec<Skipped>) -> Self {
        Self
    }
}
