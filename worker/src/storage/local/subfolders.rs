//! The folders within the data folder that have files.

use std::collections::BTreeSet;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use crate::Result;

/// Any of them may be on a drive of its own, or be reached by a link to one.
pub fn folders_with_files(root: &Path) -> Result<BTreeSet<String>> {
    let is_served = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_hidden = name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
        !is_hidden && (!entry.path_is_symlink() || entry.path().canonicalize().is_ok_and(|to| to.starts_with(root)))
    };
    // Below the top, what cannot be listed is left out. A query that goes there meets the error itself.
    root.read_dir()?;
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).into_iter().filter_entry(is_served);
    let folder_of = |file: DirEntry| Some(file.path().strip_prefix(root).ok()?.parent()?.to_str()?.to_owned());
    let mut folders = BTreeSet::new();
    folders.extend(walk.flatten().filter(|entry| entry.file_type().is_file()).filter_map(folder_of));
    Ok(folders)
}
