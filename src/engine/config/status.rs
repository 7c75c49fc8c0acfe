//! What the cache of config files holds, for operators. It shows no content.

use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{Configs, entry::Entry, knowledge::Value};
use crate::model::Freshness;

const MOST_LISTED: usize = 200;

#[derive(Serialize, ToSchema)]
#[schema(as = ConfigStatus)]
pub(crate) struct Status {
    /// Files, group listings and names with no release.
    pub entries: usize,
    /// The size of their content.
    pub bytes: usize,
    /// Files whose content the registry cannot confirm.
    pub stale: usize,
    /// Up to 200 files that exist or are watched: those with an error first, then by name.
    #[serde(skip)]
    pub files: Vec<CachedFile>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct CachedFile {
    pub namespace: String,
    pub group: String,
    pub name: String,
    /// None while it has no release.
    pub version: Option<u64>,
    pub encrypted: bool,
    pub watched: bool,
    #[serde(flatten)]
    pub freshness: Freshness,
    /// Why the last check failed.
    pub error: Option<String>,
}

impl Configs {
    pub(crate) fn status(&self) -> Status {
        let (entries, bytes) = self.0.table.size();
        let mut cached = self.0.table.entries();
        cached.sort_by(|a, b| a.key.cmp(&b.key));
        let mut files: Vec<_> = cached.iter().filter_map(|it| describe(it)).collect();
        let stale = files.iter().filter(|file| file.freshness.stale).count();
        files.sort_by_key(|file| file.error.is_none());
        files.truncate(MOST_LISTED);
        Status { entries, bytes, stale, files }
    }
}

fn describe(entry: &Entry) -> Option<CachedFile> {
    let known = &entry.state.lock().known;
    let file = match &known.value {
        Value::File(file) => Some(file),
        _ if entry.is_held() && !entry.key.is_group() => None,
        _ => return None,
    };
    Some(CachedFile {
        namespace: entry.key.namespace.clone(),
        group: entry.key.group.clone(),
        name: entry.key.name.clone(),
        version: file.map(|file| file.version),
        encrypted: file.is_some_and(|file| file.encrypted),
        watched: entry.is_held(),
        freshness: file.map(|_| known.freshness(Instant::now())).unwrap_or_default(),
        error: known.trouble.as_ref().map(ToString::to_string),
    })
}
