//! Which names below a folder a location takes.

use globset::{GlobBuilder, GlobMatcher};

use crate::{Error, Result};

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What Hadoop leaves for a folder in an object store, and its name for a file that it is still copying.
pub fn is_debris(name: &str) -> bool {
    name.ends_with("_$folder$") || name.ends_with("._COPYING_")
}

/// A partition's key may start with an underscore. With a dot too, as in `_tmp.day=1`, it is a draft of a partition.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && name.split_once('=').is_none_or(|(key, _)| key.contains('.')))
}

/// A glob, for paths below the folder where its wildcards start.
pub struct Pattern {
    glob: GlobMatcher,
    levels: usize,
    may_name_hidden: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('/');
        Ok(Self {
            glob: GlobBuilder::new(text).literal_separator(true).build().map_err(Error::invalid)?.compile_matcher(),
            levels: if text.contains("**") { usize::MAX } else { text.split('/').count() },
            may_name_hidden: text.split(['/', '{', ',']).any(|part| part.starts_with(['.', '_'])),
        })
    }

    /// A hidden name counts only where the glob spells out its first character, so that no other would do in its place.
    pub fn takes(&self, path: &str) -> bool {
        let mut start = 0;
        let is_asked_for = |name: &str| {
            let at = start;
            start += name.len() + 1;
            !is_hidden(name) || !self.glob.is_match(format!("{}\u{1}{}", &path[..at], &path[at + 1..]))
        };
        self.glob.is_match(path) && path.split('/').all(is_asked_for)
    }

    /// Whether a folder with this path and name may hold something that it takes.
    pub fn may_enter(&self, path: &str, name: &str) -> bool {
        path.split('/').count() < self.levels && (self.may_name_hidden || !is_hidden(name))
    }
}
