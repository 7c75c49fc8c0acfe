//! From a rule document to its compiled form, one rule at a time so that a bad one falls alone.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{RuleKind, Skipped};

/// The compiled form of one kind of rule. Its default means "no rules".
pub(crate) trait Compile: Default + Send + Sync + 'static {
    const KIND: RuleKind;

    /// Compiles what it can of `document`, and notes in `skipped` each rule that is not in force.
    fn compile(document: &Value, skipped: &mut Vec<Skipped>) -> Self;
}

/// Reads each item of the list `rules` as an `R`, and compiles it. `build` gets the rule's name and
/// may fail with the reason to skip it. A rule with no name or id is called `{place}[index]`.
pub(crate) fn compile_each<R: DeserializeOwned, T>(
    kind: RuleKind,
    place: &str,
    rules: &Value,
    skipped: &mut Vec<Skipped>,
    mut build: impl FnMut(&str, R) -> Result<T, String>,
) -> Vec<T> {
    let mut compiled = Vec::new();
    for (index, rule) in rules.as_array().into_iter().flatten().enumerate() {
        let name = ["name", "id"]
            .iter()
            .find_map(|field| rule[field].as_str().filter(|name| !name.is_empty()))
            .map_or_else(|| format!("{place}[{index}]"), String::from);
        let read = serde_path_to_error::deserialize(rule).map_err(|error| error.to_string());
        match read.and_then(|rule| build(&name, rule)) {
            Ok(rule) => compiled.push(rule),
            Err(reason) => skipped.push(Skipped { kind, rule: name, reason }),
        }
    }
    compiled
}
