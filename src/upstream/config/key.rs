//! The name of a config file.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Error, check_name},
    wire::v1::ClientConfigFileInfo,
};

const LONGEST_NAME: usize = 255;

/// A config file: its namespace, its group and its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConfigKey {
    /// The namespace, such as `default`.
    pub namespace: String,
    /// The group within the namespace.
    pub group: String,
    /// The name within the group. It may hold slashes and spaces.
    pub name: String,
}

impl ConfigKey {
    /// Names a file. Calls that take the key check the names.
    pub fn new(
        namespace: impl Into<String>,
        group: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self { namespace: namespace.into(), group: group.into(), name: name.into() }
    }

    /// Within the crate, a key with no name stands for the listing of its group.
    pub(crate) fn of_group(namespace: &str, group: &str) -> Result<Self, Error> {
        let key = Self::new(namespace, group, "");
        key.check_group().map(|()| key)
    }

    pub(crate) fn is_group(&self) -> bool {
        self.name.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.check_group()?;
        let fits = (1..=LONGEST_NAME).contains(&self.name.chars().count());
        if fits && !self.name.contains(char::is_control) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "`file` must be 1 to {LONGEST_NAME} characters, and none a control character"
        )))
    }

    fn check_group(&self) -> Result<(), Error> {
        check_name("namespace", &self.namespace, 64)?;
        check_name("group", &self.group, 128)
    }

    pub(super) fn message(&self) -> ClientConfigFileInfo {
        ClientConfigFileInfo {
            namespace: Some(self.namespace.clone()),
            group: Some(self.group.clone()),
            file_name: Some(self.name.clone()),
            ..Default::default()
        }
    }
}

impl fmt::Display for ConfigKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.group, self.name)
    }
}

/// Reads `NAMESPACE/GROUP/FILE`, split at the first two slashes.
impl FromStr for ConfigKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let [namespace, group, name] = text.splitn(3, '/').collect::<Vec<_>>()[..] else {
            return Err(Error::invalid(format!("{text:?} is not NAMESPACE/GROUP/FILE")));
        };
        let key = Self::new(namespace, group, name);
        key.check().map(|()| key)
    }
}
