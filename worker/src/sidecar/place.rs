//! Where a file's sidecar lies.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::files::folder::DataFolder;
use crate::{Error, Result};

/// Readers skip folders with such a name, and DuckDB's `*` would match a hidden file.
const FOLDER: &str = ".pagescan";
pub const EXTENSION: &str = "index";

pub struct Places {
    pub data: DataFolder,
    pub index_dir: Option<PathBuf>,
}

/// A data file's folder, and its sidecar's name.
pub fn split(path: &str) -> (&str, OsString) {
    let path = Path::new(path);
    let name = [path.file_name().unwrap_or_default(), OsStr::new(EXTENSION)].join(OsStr::new("."));
    (path.parent().and_then(Path::to_str).unwrap_or_default(), name)
}

impl Places {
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
}
