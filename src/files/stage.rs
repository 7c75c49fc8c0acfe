//! Replacing a file whole or not at all. All calls block.
//!
//! Two hidden files may lie beside `NAME`. `.staged.NAME` is the next content: its name is fixed, so
//! that a check's own configuration can include it. `.reload.NAME` says that the reload has yet to
//! succeed, so that a restart of the agent neither loses nor repeats one.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use tempfile::TempPath;

/// What is not set stays as the old file has it.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Target {
    pub path: PathBuf,
    pub access: Access,
}

impl Target {
    /// Whether the file has `content` already. If so it also gets the mode and owner that are set.
    pub(super) fn adopt(&self, content: &str) -> io::Result<bool> {
        let is_plain = fs::symlink_metadata(&self.path).is_ok_and(|old| old.is_file());
        if !is_plain || !fs::read(&self.path).is_ok_and(|old| old == content.as_bytes()) {
            return Ok(false);
        }
        grant(&File::open(&self.path)?, self.access).map(|()| true)
    }

    /// Writes the staged copy, which is removed when dropped. A new file that is `secret` is private.
    pub(super) fn stage(&self, content: &str, secret: bool) -> io::Result<TempPath> {
        let path = self.beside(".staged.");
        remove(&path)?;
        // Private until it has its owner, and never written through a link.
        let mut staged = tempfile::Builder::new()
            .prefix(path.file_name().unwrap_or_default())
            .rand_bytes(0)
            .tempfile_in(self.folder())?;
        staged.write_all(content.as_bytes())?;
        let old = fs::metadata(&self.path).ok();
        let Access { mode, user, group } = self.access;
        if let Some(old) = &old {
            // Only a privileged agent can hand a file on; any other becomes its owner.
            fchown(staged.as_file(), None, Some(old.gid())).ok();
            fchown(staged.as_file(), Some(old.uid()), None).ok();
        }
        let new_mode = if secret { 0o600 } else { 0o644 };
        let mode = mode.unwrap_or(old.map_or(new_mode, |old| old.mode() & 0o777));
        grant(staged.as_file(), Access { mode: Some(mode), user, group })?;
        staged.as_file().sync_all()?;
        Ok(staged.into_temp_path())
    }

    pub(super) fn commit(&self, staged: TempPath, needs_reload: bool) -> io::Result<()> {
        if needs_reload && !self.owes_reload() {
            File::create_new(self.beside(".reload."))?;
        }
        staged.persist(&self.path)?;
        File::open(self.folder())?.sync_all()
    }

    pub(super) fn owes_reload(&self) -> bool {
        fs::symlink_metadata(self.beside(".reload.")).is_ok()
    }

    pub(super) fn reloaded(&self) -> io::Result<()> {
        remove(&self.beside(".reload."))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn beside(&self, prefix: &str) -> PathBuf {
        let mut name = OsString::from(prefix);
        name.extend(self.path.file_name());
        self.path.with_file_name(name)
    }
}

fn grant(file: &File, Access { mode, user, group }: Access) -> io::Result<()> {
    let now = file.metadata()?;
    let (user, group) = (user.filter(|it| *it != now.uid()), group.filter(|it| *it != now.gid()));
    if user.or(group).is_some() {
        fchown(file, user, group).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot set `owner`: {error}"))
        })?;
    }
    let mode = mode.filter(|mode| *mode != now.mode() & 0o7777);
    mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode)))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
