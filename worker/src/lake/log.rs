//! Whether a location is a table with a log, and which files that log has now.

use std::hash::{BuildHasher, Hasher, RandomState};

use pagescan_cluster::stores::is_url;
use pagescan_protocol::lake::{LogEnd, LogState};
use pagescan_protocol::paths::folder_of;
use twox_hash::XxHash64;

use crate::Result;
use crate::storage::{FileStat, Storage};

pub const VERSION_HINT: &str = "version-hint.text";
pub const LAST_CHECKPOINT: &str = "_last_checkpoint";

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Delta,
    Iceberg,
}

pub struct Log {
    pub format: Format,
    /// The table's own folder. It ends in a slash, or is empty.
    pub table: String,
    /// The folder within that which has the log.
    folder: String,
    /// Those that decide what the table holds, sorted by name.
    pub files: Vec<(String, FileStat)>,
    /// Whether the location is one of Iceberg's metadata files, so that later commits do not count.
    is_pinned: bool,
}

/// The number that an Iceberg table gave a metadata file, as in `v3.metadata.json` or `00003-UUID.gz.metadata.json`.
pub fn metadata_number(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".metadata.json")?;
    let stem = stem.strip_suffix(".gz").unwrap_or(stem);
    stem.strip_prefix('v').unwrap_or(stem).split('-').next()?.parse().ok()
}

impl Log {
    /// A location is the table's folder, or one of an Iceberg table's metadata files.
    pub fn find(storage: &dyn Storage, location: &str) -> Result<Option<Self>> {
        if location.ends_with(".parquet") || location.contains(['*', '{']) {
            return Ok(None);
        }
        let (folder, name) = location.split_at(folder_of(location).len());
        if let Some(table) = folder.strip_suffix("metadata/").filter(|_| name.contains(".metadata.json")) {
            let log = Self::within(storage, Format::Iceberg, table, &|own| own == name)?;
            return Ok(log.map(|log| Self { is_pinned: true, ..log }));
        }
        let table = if name.is_empty() { location.to_owned() } else { format!("{location}/") };
        let is_delta = |name: &str| name == LAST_CHECKPOINT || name.starts_with(|first: char| first.is_ascii_digit());
        let is_metadata = |name: &str| name == VERSION_HINT || metadata_number(name).is_some();
        let delta = || Self::within(storage, Format::Delta, &table, &is_delta);
        let iceberg = || Self::within(storage, Format::Iceberg, &table, &is_metadata);
        // A drive answers sooner than another thread wakes.
        let (delta, iceberg) = if is_url(location) { rayon::join(delta, iceberg) } else { (delta(), iceberg()) };
        // Where a table has both, Iceberg's metadata is made from the Delta log, and may lag behind it.
        delta?.map_or(iceberg, |delta| Ok(Some(delta)))
    }

    fn within(
        storage: &dyn Storage,
        format: Format,
        table: &str,
        counts: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Self>> {
        let folder = match format {
            Format::Delta => format!("{table}_delta_log/"),
            Format::Iceberg => format!("{table}metadata/"),
        };
        let mut files = storage.files_in(&folder)?;
        files.retain(|(name, _)| counts(name));
        files.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok((!files.is_empty()).then(|| Self { format, table: table.to_owned(), folder, files, is_pinned: false }))
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}{name}", self.folder)
    }

    pub fn state(&self) -> LogState {
        let mut hasher = XxHash64::with_seed(0);
        for (name, stat) in &self.files {
            hasher.write(name.as_bytes());
            hasher.write_u64(if stat.has_reliable_stamp() { stat.stamp } else { RandomState::new().hash_one(0) });
        }
        let number = |name: &str| match self.format {
            Format::Delta => name.split('.').next()?.parse().ok(),
            Format::Iceberg => metadata_number(name),
        };
        let number = self.files.iter().filter_map(|(name, _)| number(name)).max().unwrap_or(0);
        let end = (!self.is_pinned).then(|| LogEnd { folder: self.folder.clone(), number });
        LogState { stamp: hasher.finish(), end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_writers_commit_have_numbers() {
        let committed =
            ["v3.metadata.json", "v3.gz.metadata.json", "v3.metadata.json.gz", "00003-6bc3.gz.metadata.json"];
        assert_eq!(committed.map(metadata_number), [Some(3); 4]);
        assert_eq!(["v3.1.metadata.json", "v3.edited.metadata.json"].map(metadata_number), [None; 2]);
    }
}
