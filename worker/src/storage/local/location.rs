//! Which files a location names.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::file;
use super::folder::DataFolder;
use super::mounts::Mounts;
use super::notices::Notices;
use super::pattern::{Pattern, WILDCARDS};
use super::walk::{Entries, broken_link, walk};
use crate::storage::Found;
use crate::{ErrorKind, Result};

/// `notices` will tell of changes to all that has been looked at.
pub fn list(data: &DataFolder, mounts: &Mounts, location: &str, notices: Option<&mut Notices>) -> Result<Found> {
    let entries = search(data, location, notices);
    let entries = data.check_in_place().and(entries)?;
    mounts.check(data.root(), location)?;
    mounts.note(data.root(), &entries.files);
    let files = entries.files.into_iter().map(|(path, metadata)| (path, file::stat(&metadata))).collect();
    Ok(Found { prefix: entries.prefix, files })
}

/// A location is a file, a folder or, if nothing has that very name, a glob.
fn search(data: &DataFolder, location: &str, notices: Option<&mut Notices>) -> Result<Entries> {
    match look(data, location)? {
        Some((_, metadata)) if !metadata.is_dir() => {
            Ok(Entries { prefix: location.len(), files: vec![(location.to_owned(), metadata)] })
        }
        Some((place, _)) => {
            let slash = if location.is_empty() || location.ends_with('/') { "" } else { "/" };
            walk(data, &place, &format!("{location}{slash}"), None, notices)
        }
        None => glob(data, location, notices),
    }
}

/// The glob starts at the first name with a wildcard that is no folder's very name, as `run [2]` may be.
fn glob(data: &DataFolder, location: &str, notices: Option<&mut Notices>) -> Result<Entries> {
    let mut fixed = 0;
    for name in location.split_inclusive('/') {
        let is_folder =
            || name.ends_with('/') && look(data, &location[..fixed + name.len()]).is_ok_and(|at| at.is_some());
        if name.contains(WILDCARDS) && !is_folder() {
            break;
        }
        fixed += name.len();
    }
    let (prefix, pattern) = location.split_at(fixed);
    if pattern.is_empty() {
        return Ok(Entries::default());
    }
    let pattern = Pattern::new(pattern).map_err(|error| error.in_file(location))?;
    match look(data, prefix)? {
        Some((place, _)) => walk(data, &place, prefix, Some(&pattern), notices),
        None => Ok(Entries::default()),
    }
}

/// `None` if nothing is there.
fn look(data: &DataFolder, path: &str) -> Result<Option<(PathBuf, Metadata)>> {
    let looked = data.resolve(path).and_then(|place| Ok((place.clone(), place.metadata()?)));
    match looked {
        Err(error) if error.kind() == ErrorKind::NotFound => check_links(data, path).map(|()| None),
        other => other.map(Some).map_err(|error| error.in_file(path)),
    }
}

/// For a path that leads to nothing: the last part of it that exists must not be a link without a target.
fn check_links(data: &DataFolder, path: &str) -> Result<()> {
    let mut parts = Path::new(path.trim_end_matches('/')).ancestors();
    match parts.find(|part| data.root().join(part).symlink_metadata().is_ok()) {
        Some(last) if !data.root().join(last).exists() => Err(broken_link().in_file(&last.to_string_lossy())),
        _ => Ok(()),
    }
}
