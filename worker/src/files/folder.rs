//! The data folder: which files a location names, and that none lies outside.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use globset::GlobBuilder;
use pagescan_shared::ids::ByteRange;
use walkdir::WalkDir;

use super::open::OpenFile;
use crate::{Error, Io, Result, Settings, Stats};

#[derive(Debug, Clone)]
pub struct DataFolder {
    root: PathBuf,
    confined: bool,
    /// The one that the root was on at first.
    device: u64,
}

/// The files under a location, by the paths that users would write for them.
#[derive(Default)]
pub struct Found {
    pub prefix: usize,
    pub files: Vec<(String, Metadata)>,
}

impl DataFolder {
    /// For a server, which reads nothing outside `root`.
    pub fn confined(root: &Path) -> Result<Self> {
        Ok(Self { confined: true, ..Self::unconfined(root)? })
    }

    /// For a program that runs as its user. Relative paths start at `root`.
    pub fn unconfined(root: &Path) -> Result<Self> {
        let named = |error: Error| error.in_file(&root.to_string_lossy());
        let resolved = root.canonicalize().map_err(|error| named(error.into()))?;
        if !resolved.is_dir() {
            return Err(named(Error::invalid("the data folder is not a folder")));
        }
        Ok(Self { device: resolved.metadata()?.dev(), root: resolved, confined: false })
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
            if !self.confined {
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
            Err(error) if error.kind() == crate::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| error.in_file(path)),
        }
    }

    /// A drive that has been unmounted must not look like one whose files were deleted.
    pub(crate) fn find(&self, location: &str) -> Result<Found> {
        let found = self.search(location);
        if self.confined && !self.root.metadata().is_ok_and(|root| root.dev() == self.device) {
            let message =
                "the worker's data folder is gone, or on another drive now; restore it, and restart the worker";
            return Err(Error::new(crate::ErrorKind::WorkerLost, message));
        }
        found
    }

    /// A location is a file, a folder or, if nothing has that very name, a glob.
    fn search(&self, location: &str) -> Result<Found> {
        match (self.look(location)?, location.find(['*', '?', '[', '{'])) {
            (Some((_, metadata)), _) if !metadata.is_dir() => {
                Ok(Found { prefix: location.len(), files: vec![(location.to_owned(), metadata)] })
            }
            (Some((place, _)), _) => {
                let slash = if location.is_empty() || location.ends_with('/') { "" } else { "/" };
                self.walk(&place, &format!("{location}{slash}"), &|_, _| true)
            }
            (None, Some(wildcard)) => self.glob(location, wildcard),
            (None, None) => Ok(Found::default()),
        }
    }

    /// A glob names the files that it matches, and everything under the folders that it matches.
    fn glob(&self, location: &str, wildcard: usize) -> Result<Found> {
        let (prefix, pattern) = location.split_at(location[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let pattern = pattern.trim_end_matches('/');
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let glob = glob.map_err(|error| Error::invalid(error).in_file(location))?.compile_matcher();
        let levels = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
        let wanted = |below: &Path, folder: bool| {
            (folder && below.components().count() < levels)
                || below.ancestors().any(|path| !path.as_os_str().is_empty() && glob.is_match(path))
        };
        match self.look(prefix)? {
            Some((place, _)) => self.walk(&place, prefix, &wanted),
            None => Ok(Found::default()),
        }
    }

    fn walk(&self, place: &Path, prefix: &str, wanted: &dyn Fn(&Path, bool) -> bool) -> Result<Found> {
        let below = |path: &Path| path.strip_prefix(place).unwrap_or(path).to_owned();
        let hidden = |path: &Path| path.file_name().is_some_and(|name| b"._".contains(&name.as_encoded_bytes()[0]));
        let failed = |error: walkdir::Error| {
            let path = format!("{prefix}{}", below(error.path().unwrap_or(place)).display());
            let message = error.to_string();
            error.into_io_error().map_or_else(|| Error::invalid(message), Error::from).in_file(&path)
        };
        let entries = WalkDir::new(place).min_depth(1).follow_links(true).into_iter();
        let mut files = Vec::new();
        for entry in entries.filter_entry(|at| !hidden(at.path()) && wanted(&below(at.path()), at.file_type().is_dir()))
        {
            let entry = match entry {
                // A dangling link fails before the filter sees it.
                Err(error) if error.depth() > 0 && error.path().is_some_and(hidden) => continue,
                entry => entry.map_err(failed)?,
            };
            let name = below(entry.path());
            let path = format!("{prefix}{}", name.display());
            if name.to_str().is_none() {
                return Err(Error::unsupported("the name is not UTF-8; rename it").in_file(&path));
            }
            if entry.path_is_symlink() {
                self.resolve(&path)?;
            }
            if !entry.file_type().is_dir() {
                files.push((path, entry.metadata().map_err(failed)?));
            }
        }
        files.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        Ok(Found { prefix: prefix.len(), files })
    }
}
