//! Reading a polaris-go `polaris.yaml` as a layer of our settings.

mod breaker;
mod config;
mod general;
mod provider;
mod quota;
mod routing;
mod yaml;

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::model::Error;

#[derive(Default)]
pub(super) struct Imported {
    /// The settings of ours that the file implies.
    pub settings: serde_json::Map<String, Value>,
    /// Its keys that have no effect.
    pub ignored: Vec<String>,
    /// By our key, the one that its value came from.
    pub origins: BTreeMap<String, String>,
}

pub(super) fn import(yaml: &str, variables: &BTreeMap<String, String>) -> Result<Imported, Error> {
    let theirs = yaml::read(&expand(yaml, variables)?)?;
    if !theirs.is_object() && !theirs.is_null() {
        return Err(Error::invalid(
            "it must be a YAML map with keys such as `global` and `consumer`",
        ));
    }
    let mut import = Import { theirs, ours: json!({}), origins: BTreeMap::new() };
    for part in [
        general::import,
        routing::import,
        breaker::import,
        quota::import,
        provider::import,
        config::import,
    ] {
        part(&mut import)?;
    }
    let mut ignored = Vec::new();
    leaves(&import.theirs, "", &mut ignored);
    let settings = import.ours.as_object().cloned().unwrap_or_default();
    Ok(Imported { settings, ignored, origins: import.origins })
}

/// Keys are dotted paths. Whatever is not taken from their file is reported as having no effect.
struct Import {
    theirs: Value,
    ours: Value,
    origins: BTreeMap<String, String>,
}

impl Import {
    fn take(&mut self, key: &str) -> Option<Value> {
        let value = self.theirs.pointer_mut(&format!("/{}", key.replace('.', "/")))?.take();
        (!value.is_null()).then_some(value)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        *key.split('.').fold(&mut self.ours, |table, part| &mut table[part]) = value.into();
    }

    /// Moves their value, if there is one, to our key.
    fn copy(&mut self, theirs: &str, ours: &str) {
        if let Some(value) = self.take(theirs) {
            self.set(ours, value);
            self.origins.insert(ours.into(), theirs.into());
        }
    }
}

/// A scalar that YAML may have read as a number or a boolean, as the text that polaris-go sees.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Replaces `$NAME` and `${NAME}` as polaris-go does: one that is not set becomes nothing.
fn expand(yaml: &str, variables: &BTreeMap<String, String>) -> Result<String, Error> {
    let pattern = Regex::new(r"\$\{([^}\n]+)\}|\$([A-Za-z0-9_]+)")
        .map_err(|error| Error::invalid(error.to_string()))?;
    let value = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        variables.get(name).cloned().unwrap_or_default()
    };
    Ok(pattern.replace_all(yaml, value).into())
}

fn leaves(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(table) => {
            for (key, value) in table {
                leaves(value, format!("{path}.{key}").trim_start_matches('.'), found);
            }
        }
        _ => found.push(path.into()),
    }
}
