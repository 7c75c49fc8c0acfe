//! What the config calls answer.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    engine::watch::Revised,
    model::{Freshness, Revision},
    upstream::config::md5,
};

/// How far the `age_ms` in a shared rendering may trail.
const AGE_SLACK_MS: u64 = 100;

/// A config file, as released to this agent.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ConfigFile {
    /// The content, byte for byte, and decrypted if need be.
    #[schema(value_type = String)]
    pub content: Arc<str>,
    /// The registry's version. It may go down, with a gray release or after a deletion.
    pub version: u64,
    /// The MD5 of `content`, in hex.
    pub md5: String,
    /// Whether the registry keeps it encrypted.
    pub encrypted: bool,
    /// Changes when the content does.
    pub revision: Revision,
    /// How far it can be trusted.
    #[serde(flatten)]
    pub freshness: Freshness,
    #[serde(skip)]
    rendered: Rendered,
}

/// The released files of a group, by name.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct ConfigGroup {
    /// The files.
    #[schema(value_type = Vec<ListedFile>)]
    pub files: Arc<[ListedFile]>,
    /// Changes when a name or a version does.
    pub revision: Revision,
    /// How far the list can be trusted.
    #[serde(flatten)]
    pub freshness: Freshness,
    #[serde(skip)]
    rendered: Rendered,
}

/// One file of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ListedFile {
    /// Its name within the group.
    pub name: String,
    /// The registry's version.
    pub version: u64,
}

/// A publish that the registry has accepted.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Published {
    /// The new version; none if reads do not show it yet, or already show a later one.
    pub version: Option<u64>,
    /// The MD5 of the content, in hex.
    pub md5: String,
    /// The revision that reads of this content have.
    pub revision: Revision,
}

impl ConfigFile {
    pub(super) fn new(content: Arc<str>, version: u64, encrypted: bool) -> Self {
        Self {
            md5: md5(&content),
            revision: Revision::of(&*content),
            content,
            version,
            encrypted,
            freshness: Freshness::default(),
            rendered: Rendered::default(),
        }
    }

    pub(crate) fn json(&self) -> Bytes {
        self.rendered.of(self, self.freshness)
    }
}

impl ConfigGroup {
    pub(super) fn new(files: Arc<[ListedFile]>) -> Self {
        Self {
            revision: Revision::of(&*files),
            files,
            freshness: Freshness::default(),
            rendered: Rendered::default(),
        }
    }

    pub(crate) fn json(&self) -> Bytes {
        self.rendered.of(self, self.freshness)
    }
}

impl Revised for ConfigFile {
    fn revision(&self) -> Revision {
        self.revision
    }

    fn freshness(&self) -> Freshness {
        self.freshness
    }
}

impl Revised for ConfigGroup {
    fn revision(&self) -> Revision {
        self.revision
    }

    fn freshness(&self) -> Freshness {
        self.freshness
    }
}

/// The last JSON form of an answer and its age, which all copies of the answer share.
#[derive(Clone, Default)]
struct Rendered(Arc<Mutex<Option<(Freshness, Bytes)>>>);

impl Rendered {
    fn of(&self, answer: &impl Serialize, freshness: Freshness) -> Bytes {
        let age = |freshness: Freshness| freshness.age_ms.unwrap_or_default();
        let mut last = self.0.lock();
        last.take_if(|(then, _)| {
            then.stale != freshness.stale || age(*then).abs_diff(age(freshness)) > AGE_SLACK_MS
        });
        // Our own types always serialise.
        let render = || (freshness, serde_json::to_vec(answer).unwrap_or_default().into());
        last.get_or_insert_with(render).1.clone()
    }
}

impl fmt::Debug for Rendered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
