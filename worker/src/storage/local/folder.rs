//! The data folder: which files a location names, and that none lies outside.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use pagescan_format::ids::ByteRange;
use walkdir::WalkDir;

use super::file::OpenFile;
use super::pattern::{Pattern, WILDCARDS};
use super::walk::walk;
use crate::{Error, ErrorKind, Io, Result, Settings, Stats};

#[derive(Debug, Clone)]
pub struct DataFolder {
    root: PathBuf,
    /// A server's root as it was at first. While it is open, no other folder can get its inode.
    confined: Option<Arc<File>>,
}

/// The files under a location, by the paths that users would write for them.
#[derive(Default)]
pub struct Found {
    pub prefix: usize,
    pub files: Vec<(String, Metadata)>,
}

/// What it led to may have been moved or unmounted, which is not the same as having no files.
pub fn broken_link() -> Error {
    Error::new(ErrorKind::Io, "this link leads nowhere; restore its target, or remove the link")
}

impl DataFolder {
    /// For a server, which reads nothing outside `root`.
    pub fn confined(root: &Path) -> Result<Self> {
        let folder = Self::unconfined(root)?;
        let held = File::open(&folder.root).map_err(|error| Error::from(error).in_file(&root.to_string_lossy()))?;
        Ok(Self { confined: Some(Arc::new(held)), ..folder })
    }

    /// For a program that runs as its user. Relative paths start at `root`.
    pub fn unconfined(root: &Path) -> Result<Self> {
        let named = |error: Error| error.in_file(&root.to_string_lossy());
        let resolved = root.canonicalize().map_err(|error| named(error.into()))?;
        if !resolved.is_dir() {
            return Err(named(Error::invalid("the data folder is not a folder")));
        }
        Ok(Self { root: resolved, confined: None })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Reads from the first file in the folder as `--io direct` would.
    pub fn try_direct_io(&self) -> Result<()> {
        let file = WalkDir::new(&self.root).into_iter().flatten().find(|entry| entry.file_type().is_file());
        let file = file.ok_or_else(|| Error::invalid("the folder has no file to try it on"))?;
        let read = OpenFile::new(file.path(), &Settings { io: Io::Direct, ..Settings::default() }).and_then(|open| {
            open.read_metadata(ByteRange { offset: 0, length: open.metadata.len().min(1) }, &mut Stats::default())
        });
        read.map(drop).map_err(|error| error.in_file(&file.path().to_string_lossy()))
    }

    /// Where an existing path leads.
    pub(crate) fn resolve(&self, path: &str) -> Result<PathBuf> {
        let outside = || Error::invalid("this lies outside the data folder; give a path within it, relative to it");
        let plain = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        let resolve = || {
            if self.confined.is_none() {
                return Ok(self.root.join(path));
            }
            if !Path::new(path).components().all(plain) {
                return Err(outside());
            }
            let resolved = self.root.join(path).canonicalize()?;
            if resolved.starts_with(&self.root) { Ok(resolved) } else { Err(outside()) }
        };
        resolve().map_err(|error| error.in_file(path))
    }

    /// `None` if nothing is there.
    fn look(&self, path: &str) -> Result<Option<(PathBuf, Metadata)>> {
        let looked = self.resolve(path).and_then(|place| Ok((place.clone(), place.metadata()?)));
        match looked {
            Err(error) if error.kind() == ErrorKind::NotFound => self.check_links(path).map(|()| None),
            other => other.map(Some).map_err(|error| error.in_file(path)),
        }
    }

    /// For a path that leads to nothing: the last part of it that exists must not be a link without a target.
    fn check_links(&self, path: &str) -> Result<()> {
        let mut parts = Path::new(path.trim_end_matches('/')).ancestors();
        match parts.find(|part| self.root.join(part).symlink_metadata().is_ok()) {
            Some(last) if !self.root.join(last).exists() => Err(broken_link().in_file(&last.to_string_lossy())),
            _ => Ok(()),
        }
    }

    /// A folder that has been unmounted or made anew must not look like one whose files were deleted.
    pub(crate) fn check_in_place(&self) -> Result<()> {
        let identity = |folder: std::io::Result<Metadata>| folder.ok().map(|folder| (folder.dev(), folder.ino()));
        if let Some(held) = &self.confined
            && identity(self.root.metadata()).is_none_or(|now| Some(now) != identity(held.metadata()))
        {
            let message =
                "the worker's data folder is gone, or is another folder now; restore it, and restart the worker";
            return Err(Error::new(ErrorKind::WorkerLost, message));
        }
        Ok(())
    }

    pub(crate) fn find(&self, location: &str) -> Result<Found> {
        let found = self.search(location);
        self.check_in_place().and(found)
    }

    /// A location is a file, a folder or, if nothing has that very name, a glob.
    fn search(&self, location: &str) -> Result<Found> {
        match self.look(location)? {
            Some((_, metadata)) if !metadata.is_dir() => {
                Ok(Found { prefix: location.len(), files: vec![(location.to_owned(), metadata)] })
            }
            Some((place, _)) => {
                let slash = if location.is_empty() || location.ends_with('/') { "" } else { "/" };
                walk(self, &place, &format!("{location}{slash}"), None)
            }
            None => self.glob(location),
        }
    }

    /// The glob starts at the first name with a wildcard that is no folder's very name, as `run [2]` may be.
    fn glob(&self, location: &str) -> Result<Found> {
        let mut fixed = 0;
        for name in location.split_inclusive('/') {
            let is_folder =
                || name.ends_with('/') && self.look(&location[..fixed + name.len()]).is_ok_and(|at| at.is_some());
            if name.contains(WILDCARDS) && !is_folder() {
                break;
            }
            fixed += name.len();
        }
        let (prefix, pattern) = location.split_at(fixed);
        if pattern.is_empty() {
            return Ok(Found::default());
        }
        let pattern = Pattern::new(pattern).map_err(|error| error.in_file(location))?;
        match self.look(prefix)? {
            Some((place, _)) => walk(self, &place, prefix, Some(&pattern)),
            None => Ok(Found::default()),
        }
    }
}
