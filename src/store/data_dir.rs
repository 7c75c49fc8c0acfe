//! The data directory, which one agent holds at a time.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{Durability, Folder};
use crate::model::{Error, ErrorCode};

/// The lock lasts as long as this value, and ends with the process however that ends.
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let unusable = |error: io::Error| {
            let detail = format!("cannot use the data directory {}: {error}", path.display());
            Error::new(ErrorCode::Unavailable, detail)
        };
        create_private(path).map_err(unusable)?;
        let lock_path = path.join("lock");
        let lock = File::options().create(true).append(true).mode(0o600).open(&lock_path);
        let lock = lock.map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), lock }),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "another agent holds the lock {}; stop it, or give this one its own --data-dir",
                    lock_path.display()
                ),
            )),
        }
    }

    /// If this fails, the lock still ends with the process.
    pub(crate) fn unlock(&self) {
        self.lock.unlock().ok();
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder `name`, created at its first write.
    pub(crate) fn folder(&self, name: &'static str, durability: Durability) -> Folder {
        Folder::new(self.path.join(name), durability)
    }
}

pub(super) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}
