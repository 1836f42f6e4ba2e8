//! Where a file's sidecar lies, and who may read it there. Bounds are data, so they are for those who may read the file.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::access::copy_access;
use super::folder::DataFolder;
use crate::{Error, Result};

/// Readers skip folders with such a name, and DuckDB's `*` would match a hidden file.
pub const FOLDER: &str = ".pagescan";
pub const EXTENSION: &str = "index";
pub const DRAFT_EXTENSION: &str = "draft";
/// The bits by which anyone may list a folder and enter it.
const OPEN_TO_ALL: u32 = 0o055;

#[derive(Clone)]
pub struct SidecarPaths {
    pub data: DataFolder,
    pub index_dir: Option<PathBuf>,
}

/// A data file's folder, and its sidecar's name.
pub fn split(path: &str) -> (&str, OsString) {
    let path = Path::new(path);
    let name = [path.file_name().unwrap_or_default(), OsStr::new(EXTENSION)].join(OsStr::new("."));
    (path.parent().and_then(Path::to_str).unwrap_or_default(), name)
}

impl SidecarPaths {
    /// The folder for the sidecars of the files in `folder`.
    pub fn wanted(&self, folder: &str) -> Result<PathBuf> {
        let place = self.data.resolve(folder)?.canonicalize()?;
        match &self.index_dir {
            Some(index_dir) => Ok(index_dir.join(place.strip_prefix("/").map_err(Error::internal)?)),
            // It could lead out of the data folder.
            None if place.join(FOLDER).is_symlink() => {
                Err(Error::invalid(format!("{FOLDER} is a link; --index-dir keeps indexes elsewhere")))
            }
            None => Ok(place.join(FOLDER)),
        }
    }

    /// The same, at the cost of one system call where there is none.
    pub fn existing(&self, folder: &str) -> Option<PathBuf> {
        if self.index_dir.is_none() && !self.data.root().join(folder).join(FOLDER).is_dir() {
            return None;
        }
        self.wanted(folder).ok().filter(|place| place.is_dir())
    }

    /// Makes `sidecars`, the folder for this data file's, and closes the way to it as the way to the file is closed.
    /// Returns the permission bits that the sidecar may have there.
    pub fn prepare(&self, sidecars: &Path, path: &str) -> io::Result<u32> {
        let resolved = |path: &str| self.data.resolve(path).map_err(io::Error::other)?.canonicalize();
        let (folder, file) = (resolved(split(path).0)?, resolved(path)?);
        DirBuilder::new().recursive(true).create(sidecars)?;
        // An index folder has a folder for each one above the file, but for the root.
        let levels = if self.index_dir.is_some() { folder.components().count() - 1 } else { 1 };
        // While a folder changes its group it is closed, and another thread would take that for its lasting state.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (_turn, mut is_guarded) = (ONE_AT_A_TIME.lock(), true);
        for (own, source) in sidecars.ancestors().zip(folder.ancestors()).take(levels) {
            let mode = source.metadata()?.mode();
            if mode & OPEN_TO_ALL != OPEN_TO_ALL {
                let own = File::open(own)?;
                is_guarded &= copy_access(source, &own, own.metadata()?.mode() & mode & 0o077 | 0o700).is_ok();
            }
        }
        // A link may lead into folders that the sidecar is not behind.
        for other in file.ancestors().skip(1).take_while(|other| !folder.starts_with(other)) {
            is_guarded &= other.metadata()?.mode() & 0o011 == 0o011;
        }
        Ok(if is_guarded { file.metadata()?.mode() & 0o666 } else { 0 })
    }

    /// Gives a sidecar or a draft its file's group, and these of its permission bits.
    pub fn share(&self, sidecar: &File, path: &str, mode: u32) -> io::Result<()> {
        copy_access(&self.data.resolve(path).map_err(io::Error::other)?, sidecar, mode & 0o066 | 0o600)?;
        match sidecar.metadata()?.mode() & !mode & 0o044 {
            0 => Ok(()),
            _ => Err(io::Error::other("it would be open to more people than its file is")),
        }
    }

    /// The same for the sidecar at this place.
    pub fn restrict(&self, place: &Path, path: &str, mode: u32) -> io::Result<()> {
        let sidecar = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(place)?;
        self.share(&sidecar, path, sidecar.metadata()?.mode() & mode)
    }
}
