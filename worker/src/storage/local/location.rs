//! Which files a location names.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::folder::DataFolder;
use super::pattern::{Pattern, WILDCARDS};
use super::walk::{Entries, broken_link, walk};
use crate::{ErrorKind, Result};

/// A location is a file, a folder or, if nothing has that very name, a glob.
pub fn search(data: &DataFolder, location: &str) -> Result<Entries> {
    match look(data, location)? {
        Some((_, metadata)) if !metadata.is_dir() => {
            Ok(Entries { prefix: location.len(), files: vec![(location.to_owned(), metadata)] })
        }
        Some((place, _)) => {
            let slash = if location.is_empty() || location.ends_with('/') { "" } else { "/" };
            walk(data, &place, &format!("{location}{slash}"), None)
        }
        None => glob(data, location),
    }
}

/// The glob starts at the first name with a wildcard that is no folder's very name, as `run [2]` may be.
fn glob(data: &DataFolder, location: &str) -> Result<Entries> {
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
        Some((place, _)) => walk(data, &place, prefix, Some(&pattern)),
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
