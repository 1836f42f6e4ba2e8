//! Whether symbolic links lead out of the folders that a user was given.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::folder::DataFolder;
use super::pattern::WILDCARDS;

/// The first link that does, among those on the way to these locations and those below them. A prefix may itself be a link.
/// What cannot be looked at is passed over, since it cannot be listed either.
pub fn leading_outside(data: &DataFolder, locations: &[String], prefixes: &[String]) -> Option<String> {
    let given = Vec::from_iter(prefixes.iter().map(|prefix| data.root().join(prefix)));
    let is_outermost = |own: &&PathBuf| !given.iter().any(|other| *own != other && own.starts_with(other));
    let real = Vec::from_iter(given.iter().filter(is_outermost).filter_map(|prefix| prefix.canonicalize().ok()));
    let is_outside = |path: &Path| path.canonicalize().is_ok_and(|end| !real.iter().any(|top| end.starts_with(top)));
    let search = |location: &String| {
        let whole = data.root().join(location);
        let within = |part: &&Path| given.iter().any(|prefix| part.starts_with(prefix));
        let start = whole.ancestors().take_while(within).find(|part| part.symlink_metadata().is_ok())?;
        let depth = if start == whole || location.contains(WILDCARDS) { usize::MAX } else { 0 };
        let mut below = WalkDir::new(start).max_depth(depth).follow_links(true).into_iter().flatten();
        let link = below.find(|entry| (entry.depth() == 0 || entry.path_is_symlink()) && is_outside(entry.path()))?;
        Some(link.path().strip_prefix(data.root()).ok()?.to_string_lossy().into_owned())
    };
    locations.iter().find_map(search)
}
