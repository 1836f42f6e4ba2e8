//! Removes the sidecars and drafts whose files are gone. They still hold some of those files' values.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use pagescan_format::sidecar::head::MAGIC;
use pagescan_protocol::paths::folder_of;
use walkdir::WalkDir;

use super::sidecar_paths::{DRAFT_EXTENSION, EXTENSION, FOLDER, SidecarPaths, split};

/// Looks in the `folders` that have files, and in all others that the location could have had files in.
pub fn remove(paths: &SidecarPaths, location: &str, folders: &BTreeSet<String>) {
    let of_folder = |folder: &String| Some((paths.existing(folder)?, paths.data.root().join(folder)));
    let mut pairs: BTreeSet<_> = folders.iter().filter_map(of_folder).collect();
    // It may have named one file.
    if folders.is_empty() && !paths.data.root().join(location).exists() {
        pairs.extend(below(paths, split(location).0, 0).unwrap_or_default());
    }
    pairs.extend(below(paths, location, usize::MAX).unwrap_or_default());
    // A folder comes after those within it.
    for (sidecars, files) in pairs.iter().rev() {
        match remove_in(sidecars, files) {
            // Only an empty one goes. Its name may be a partition's value.
            Ok(removed) if removed || !files.exists() => _ = fs::remove_dir(sidecars),
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(folder = %files.display(), "the sidecars of deleted files could not be removed: {error}");
            }
        }
    }
}

/// Each folder of sidecars at a location or up to `levels` below it, with the folder of their files.
fn below(paths: &SidecarPaths, location: &str, levels: usize) -> Option<Vec<(PathBuf, PathBuf)>> {
    let is_there = paths.data.resolve(location).is_ok_and(|place| place.exists());
    let (base, depth) = match location.find(['*', '?', '[', '{']).filter(|_| !is_there) {
        None => (location, usize::MAX),
        Some(wildcard) => {
            let (base, pattern) = location.split_at(folder_of(&location[..wildcard]).len());
            (base, if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() })
        }
    };
    let folders = |top: PathBuf| {
        let entries = WalkDir::new(top).max_depth(depth.min(levels)).into_iter();
        entries.filter_entry(|entry| entry.file_type().is_dir()).flatten().map(walkdir::DirEntry::into_path)
    };
    Some(match &paths.index_dir {
        Some(index_dir) => {
            let pair = |own: PathBuf| Some((own.clone(), Path::new("/").join(own.strip_prefix(index_dir).ok()?)));
            folders(in_index_dir(paths, base)?).filter_map(pair).collect()
        }
        None => {
            let has_sidecars = |(own, _): &(PathBuf, PathBuf)| own.symlink_metadata().is_ok_and(|own| own.is_dir());
            let top = paths.data.resolve(base).ok()?.canonicalize().ok()?;
            folders(top).map(|files| (files.join(FOLDER), files)).filter(has_sidecars).collect()
        }
    })
}

/// Where the index folder has the sidecars of a folder, which may itself be gone.
fn in_index_dir(paths: &SidecarPaths, folder: &str) -> Option<PathBuf> {
    let folder = Path::new(folder);
    let (above, place) = folder.ancestors().find_map(|above| Some((above, paths.wanted(above.to_str()?).ok()?)))?;
    let gone = folder.strip_prefix(above).ok()?;
    gone.components().all(|part| matches!(part, Component::Normal(_))).then(|| place.join(gone))
}

/// Returns whether there were any.
fn remove_in(sidecars: &Path, files: &Path) -> io::Result<bool> {
    let mut removed = false;
    let entries = match fs::read_dir(sidecars) {
        // Another worker on the same disk has been here.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        entries => entries?,
    };
    for entry in entries {
        let (entry, mut magic) = (entry?, [0; MAGIC.len()]);
        let place = entry.path();
        let is_ours = place.extension().is_some_and(|own| own == EXTENSION || own == DRAFT_EXTENSION);
        let Some(name) = place.file_stem().filter(|_| is_ours) else { continue };
        if entry.file_type()?.is_file() && !files.join(name).try_exists()? {
            // An index folder may hold other things.
            if File::open(&place)?.read_exact(&mut magic).is_ok() && magic == MAGIC {
                fs::remove_file(&place)?;
                removed = true;
            }
        }
    }
    Ok(removed)
}
