//! Writes the result of a `COPY` in a hidden folder beside its place, and moves it there in one step.
//!
//! ```text
//! .NAME.pagescan-draft/new   ->   NAME
//! ```
//!
//! The writer keeps that folder locked. So a place has one writer at a time, and the next clears what a killed one left.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use pagescan_protocol::writing::WriteTarget;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempPath;
use walkdir::WalkDir;

use super::access::copy_access;
use super::draft::is_at;
use super::{lakes, overwrite};
use crate::storage::ResultDraft;
use crate::{Error, ErrorKind, Result};

pub struct LocalResult {
    place: PathBuf,
    target: WriteTarget,
    draft: PathBuf,
    /// By their names.
    files: BTreeSet<String>,
    /// Within the draft. They must reach the drive too.
    folders: BTreeSet<PathBuf>,
    lock: File,
}

fn unwritable(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("the result cannot be written: {error}"))
}

/// Whether there are files to replace.
fn check_place(place: &Path, target: &WriteTarget) -> Result<bool> {
    match place.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(error) => return Err(unwritable(error)),
        Ok(there) if there.is_dir() != target.is_folder => return Err(overwrite::wrong_kind(target.is_folder)),
        Ok(_) => {}
    }
    let (top, mut has_entries) = (if target.is_folder { place } else { place.parent().unwrap_or(place) }, false);
    for entry in WalkDir::new(place).min_depth(target.is_folder.into()) {
        let entry = entry.map_err(|error| unwritable(error.into()))?;
        let path = entry.path().strip_prefix(top).map_err(Error::internal)?.to_string_lossy();
        if !entry.file_type().is_dir() {
            overwrite::check(&path, target.may_overwrite)?;
        }
        has_entries = true;
    }
    Ok(has_entries)
}

/// Only its owner may enter it.
fn claim(draft: &Path) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(draft)?;
    let folder = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(draft)?;
    match folder.try_lock() {
        Err(TryLockError::Error(error)) => Err(error),
        Ok(()) if is_at(&folder, draft) => Ok(Some(folder)),
        _ => Ok(None),
    }
}

impl LocalResult {
    /// `place` is free of links.
    pub fn begin(place: PathBuf, target: &WriteTarget) -> Result<Self> {
        let (Some(parent), Some(name)) = (place.parent(), place.file_name()) else {
            return Err(Error::invalid("name a folder or a file"));
        };
        lakes::check_above(&place).map_err(overwrite::within_a_table)?;
        check_place(&place, target)?;
        let draft = parent.join(format!(".{}.pagescan-draft", name.display()));
        let claimed = fs::create_dir_all(parent).and_then(|()| claim(&draft)).map_err(unwritable)?;
        let lock = claimed.ok_or_else(overwrite::busy)?;
        let result =
            Self { place, target: target.clone(), draft, files: BTreeSet::new(), folders: BTreeSet::new(), lock };
        let new = result.staged("");
        match new.symlink_metadata() {
            Ok(left) if left.is_dir() => fs::remove_dir_all(&new).map_err(unwritable)?,
            Ok(_) => fs::remove_file(&new).map_err(unwritable)?,
            Err(_) => {}
        }
        Ok(result)
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.draft.join("new").components().chain(Path::new(name).components()).collect()
    }

    /// Other programs enter hidden folders, and take a file for Parquet by the end of its name.
    fn unfinished(&self, name: &str) -> PathBuf {
        self.staged(name.strip_suffix(".parquet").unwrap_or(name))
    }

    fn move_into_place(&self, is_taken: bool) -> io::Result<()> {
        let (new, place) = (self.staged(""), &self.place);
        self.files.iter().try_for_each(|name| fs::rename(self.unfinished(name), self.staged(name)))?;
        self.folders.iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        if let Ok(old) = place.metadata() {
            copy_access(place, &File::open(&new)?, old.mode() & 0o777)?;
        }
        match (self.target.is_folder, is_taken) {
            // The old folder goes with the draft.
            (true, true) => renameat_with(CWD, &new, CWD, place, RenameFlags::EXCHANGE).map_err(|error| {
                io::Error::other(format!("the old folder cannot be swapped for the new one ({error}); remove it first"))
            })?,
            // This replaces no folder that has anything in it.
            (true, false) | (false, true) => fs::rename(&new, place)?,
            (false, false) => TempPath::try_from_path(new)?.persist_noclobber(place)?,
        }
        File::open(place.parent().unwrap_or(place))?.sync_all()
    }
}

impl ResultDraft for LocalResult {
    fn append(&mut self, name: &str, bytes: Bytes, is_last: bool) -> Result<()> {
        let path = self.unfinished(name);
        let mut append = || {
            if let Some(folder) = path.parent().filter(|folder| !self.folders.contains(*folder)) {
                fs::create_dir_all(folder)?;
                self.folders.extend(folder.ancestors().take_while(|own| *own != self.draft).map(Path::to_owned));
            }
            let mut file = File::options().append(true).create_new(self.files.insert(name.to_owned())).open(&path)?;
            file.write_all(&bytes)?;
            if is_last { file.sync_all() } else { Ok(()) }
        };
        append().map_err(unwritable)
    }

    fn publish(self: Box<Self>) -> Result<()> {
        if !is_at(&self.lock, &self.draft) {
            return Err(unwritable(io::Error::other("its draft has been removed")));
        }
        self.move_into_place(check_place(&self.place, &self.target)?).map_err(unwritable)
    }
}

impl Drop for LocalResult {
    fn drop(&mut self) {
        if is_at(&self.lock, &self.draft)
            && let Err(error) = fs::remove_dir_all(&self.draft)
        {
            tracing::warn!("{} could not be removed: {error}", self.draft.display());
        }
    }
}
