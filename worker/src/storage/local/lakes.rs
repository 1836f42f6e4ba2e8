//! Tables whose own logs say which files and rows count. Read as plain folders, they would give deleted and duplicate rows.

use std::collections::HashSet;
use std::path::Path;

use serde::Deserialize;

use crate::{Error, Result};

/// The entries by which [`marked_by`] knows the top folder of a table.
pub const TOP_MARKERS: [&str; 5] = ["_delta_log", ".hoodie", "_spark_metadata", "metadata", "snapshot"];
/// Those that count only by what lies in other folders.
pub const DEEP_MARKERS: [&str; 2] = ["metadata", "snapshot"];
/// A store has this in a folder for as long as a `COPY` puts its files there.
pub const UNFINISHED: &str = "_pagescan_writing";
/// Nearly every entry of Iceberg's `metadata` gives it away, so a large folder of that name is not read to its end.
const METADATA_SAMPLE: usize = 256;
/// Those of the tables that are read through their logs, where a location is the table's own folder.
const READABLE_MARKERS: [&str; 2] = ["_delta_log", "metadata"];
const NAME_THE_TABLE: &str = ". Name the table's own folder, with a closing slash and without a glob";
const EXPORT: &str = ", and pagescan does not read that. Export its rows as plain Parquet with a tool that reads it, or name a single file";

/// What kind of table `folder` is, if it has an entry of this name.
fn marked_by(folder: &Path, name: &str) -> Option<&'static str> {
    kind_of(name, || is_icebergs(&folder.join(name)), |path| folder.join(path).exists())
}

/// The same for any kind of folder. `has` says whether there is a file at a path below it.
pub fn kind_of(name: &str, is_icebergs: impl Fn() -> bool, has: impl Fn(&str) -> bool) -> Option<&'static str> {
    match name {
        "_delta_log" => Some("a Delta Lake table"),
        UNFINISHED => Some("an unfinished COPY"),
        ".hoodie" => Some("a Hudi table"),
        "_spark_metadata" => Some("the output of a Spark stream"),
        "metadata" if is_icebergs() => Some("an Iceberg table"),
        "snapshot" if has("schema/schema-0") => Some("a Paimon table"),
        _ if name.starts_with(".hoodie_partition_metadata") => Some("a partition of a Hudi table"),
        _ if name.starts_with("ducklake-") && name.ends_with(".parquet") => Some("a DuckLake table"),
        _ if is_hive_transaction(name) => Some("a Hive ACID table"),
        _ => None,
    }
}

/// Whether an entry of `metadata` gives Iceberg away.
pub fn is_telling(name: &str) -> bool {
    let is_numbered = name.strip_prefix('v').unwrap_or(name).starts_with(|first: char| first.is_ascii_digit());
    let is_manifest = name.ends_with(".avro") && (name.starts_with("snap-") || name.ends_with("-m0.avro"));
    name == "version-hint.text" || is_manifest || (is_numbered && name.contains(".metadata.json"))
}

fn is_icebergs(metadata: &Path) -> bool {
    let entries = metadata.read_dir().into_iter().flatten().flatten();
    entries.take(METADATA_SAMPLE).any(|entry| is_telling(&entry.file_name().to_string_lossy()))
}

/// Such as `base_0000005` or `delta_0000006_0000006_0000`.
pub fn is_hive_transaction(name: &str) -> bool {
    let Some(numbers) = ["base_", "delta_", "delete_delta_"].iter().find_map(|kind| name.strip_prefix(kind)) else {
        return false;
    };
    let first = numbers.split('_').next().unwrap_or_default();
    first.len() == 7 && first.starts_with('0') && first.bytes().all(|digit| digit.is_ascii_digit())
}

pub fn unfinished(relation: &str) -> Error {
    Error::unsupported(format!(
        "this {relation} the result of a COPY that has not finished, as {UNFINISHED}/ shows. Try again or, if that COPY \
         has died, follow the steps in the object {UNFINISHED}/mark"
    ))
}

pub fn refusal(relation: &str, kind: &str, marker: &str) -> Error {
    if marker == UNFINISHED {
        return unfinished(relation);
    }
    let advice = if READABLE_MARKERS.contains(&marker) { NAME_THE_TABLE } else { EXPORT };
    Error::unsupported(format!(
        "this {relation} {kind}, as {marker} shows. Its log says which files and rows count{advice}"
    ))
}

/// Refuses a folder within such a table. Its path must be free of links.
pub fn check_above(folder: &Path) -> Result<()> {
    for (inner, above) in folder.ancestors().zip(folder.ancestors().skip(1)) {
        let present = TOP_MARKERS.into_iter().filter(|name| above.join(name).is_dir());
        let own = inner.file_name().and_then(|name| name.to_str()).filter(|name| is_hive_transaction(name));
        if let Some((kind, marker)) = present.chain(own).find_map(|name| Some((marked_by(above, name)?, name))) {
            return Err(refusal("lies within", kind, marker));
        }
    }
    Ok(())
}

/// Refuses such a table by the names in its folder.
pub fn check(folder: &Path, names: &[String]) -> Result<()> {
    match names.iter().find_map(|name| Some((marked_by(folder, name)?, name))) {
        Some((kind, marker)) => Err(refusal("is", kind, marker)),
        None => check_commits(names, |name| Ok(std::fs::read(folder.join(name))?)),
    }
}

#[derive(Deserialize)]
struct Commit {
    #[serde(default)]
    removed: Vec<String>,
}

/// Databricks marks each write to a plain folder, and until a `VACUUM` leaves the files that failed or were replaced.
pub fn check_commits(names: &[String], read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<()> {
    let marked = |prefix| HashSet::<&str>::from_iter(names.iter().filter_map(|name| name.strip_prefix(prefix)));
    let (started, committed) = (marked("_started_"), marked("_committed_"));
    let mut removed = HashSet::new();
    for write in &committed {
        let commit = serde_json::from_slice::<Commit>(&read(&format!("_committed_{write}"))?);
        removed.extend(commit.into_iter().flat_map(|commit| commit.removed));
    }
    let is_stale = |name: &&String| {
        let write = name.split_once("-tid-").and_then(|(_, rest)| rest.split('-').next());
        removed.contains(*name) || write.is_some_and(|write| started.contains(write) && !committed.contains(write))
    };
    let Some(name) = names.iter().filter(|_| started.len() + removed.len() > 0).find(is_stale) else { return Ok(()) };
    Err(Error::unsupported(format!(
        "by Databricks' _started_ and _committed_ files, {name} is unfinished or replaced; wait for the write, or run VACUUM"
    )))
}
