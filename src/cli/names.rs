//! Names and input as users give them, and as the API's paths carry them.

use std::{io::Read, path::Path};

use clap::Args;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Exit, Failure, Outcome};
use crate::model::ServiceKey;

#[derive(Args)]
pub(super) struct Namespace {
    /// The service's namespace; its name is then taken whole, slashes and all
    #[arg(long, short)]
    namespace: Option<String>,
}

impl Namespace {
    pub fn key(&self, service: &str) -> Outcome<ServiceKey> {
        let Some(namespace) = &self.namespace else { return Ok(service.parse()?) };
        let key = ServiceKey::new(namespace, service);
        key.check()?;
        Ok(key)
    }

    /// The path of the service's routes.
    pub fn path(&self, service: &str) -> Outcome<String> {
        let key = self.key(service)?;
        Ok(format!("/v1/services/{}/{}", segment(&key.namespace), segment(&key.name)))
    }
}

pub(super) fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub(super) type Pair = (String, String);

pub(super) fn pair(text: &str) -> Result<Pair, &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("give KEY=VALUE")
}

/// A query string that leaves out what was not given.
#[derive(Default)]
pub(super) struct Query(Vec<Pair>);

impl Query {
    pub fn with(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.0.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }

    pub fn flag(self, name: &str, on: bool) -> Self {
        self.with(name, on.then_some(true))
    }

    pub fn pairs(mut self, prefix: &str, pairs: &[Pair]) -> Self {
        self.0.extend(pairs.iter().map(|(key, value)| (format!("{prefix}.{key}"), value.clone())));
        self
    }

    pub fn on(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        format!("{path}?{query}")
    }
}

/// The bytes of a file, or for `-` of standard input.
pub(super) fn read_input(path: &Path) -> Outcome<Vec<u8>> {
    let mut typed = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut typed).map(|_| typed),
        false => std::fs::read(path),
    };
    read.map_err(|error| {
        Failure::new(Exit::Usage, format!("cannot read {}: {error}", path.display()))
    })
}
