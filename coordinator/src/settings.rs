//! How a coordinator plans.

#[derive(Debug, Clone)]
pub struct Settings {
    /// Bytes of memory for footers and page indexes.
    pub metadata_cache: usize,
    /// Off, every page of a scan's filter is read. Answers do not depend on it.
    pub pruning: bool,
    /// The user's promise that no float column holds NaN, which lets one-sided ranges prune.
    pub assume_no_nan: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { metadata_cache: 1 << 30, pruning: true, assume_no_nan: false }
    }
}
