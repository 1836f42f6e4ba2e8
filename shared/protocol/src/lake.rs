//! One version of a Delta Lake or Iceberg table, in terms that fit both: its columns, its files and their deleted rows.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields};
use arrow::temporal_conversions::timestamp_ms_to_datetime;
use pagescan_format::rows::RowRanges;
use pagescan_format::value::Value;
use serde::{Deserialize, Serialize};

use crate::names::alike;
use crate::paths::folder_of;

/// Where Arrow keeps the id of a field that it has read from Parquet.
const FIELD_ID: &str = "PARQUET:field_id";

/// Which version of a table is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AsOf {
    Now,
    /// A Delta version, or the id of an Iceberg snapshot.
    Version(i64),
    /// In milliseconds since 1970.
    Time(i64),
}

impl fmt::Display for AsOf {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            AsOf::Now => write!(out, "now"),
            AsOf::Version(version) => write!(out, "version {version}"),
            AsOf::Time(time) => match timestamp_ms_to_datetime(time) {
                Some(time) => write!(out, "{time} UTC"),
                None => write!(out, "{time} ms after 1970"),
            },
        }
    }
}

/// One worker's copy of a table's log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogState {
    /// A hash that changes with the log.
    pub stamp: u64,
    /// `None` if a catalog or the location itself says which version counts.
    pub end: Option<LogEnd>,
}

/// How far a log reaches. As text, it stands for the log in a stored list of files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogEnd {
    pub folder: String,
    /// The highest in its files' names.
    pub number: u64,
}

impl LogEnd {
    const JOINT: &str = " up to version ";

    /// `None` for a file's entry in a list.
    pub fn parse(entry: &str) -> Option<Self> {
        let (folder, number) = entry.rsplit_once(Self::JOINT).filter(|(folder, _)| folder.ends_with('/'))?;
        Some(Self { folder: folder.to_owned(), number: number.parse().ok()? })
    }

    /// Whether this entry of a list stands for the same log, at this version or an earlier one.
    pub fn reaches(&self, entry: &str) -> bool {
        Self::parse(entry).is_some_and(|other| other.folder == self.folder && other.number <= self.number)
    }
}

impl fmt::Display for LogEnd {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.folder, Self::JOINT, self.number)
    }
}

/// A table that a REST catalog knows, which has the location `iceberg://CATALOG/NAMESPACE/TABLE`.
pub const CATALOG_SCHEME: &str = "iceberg://";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Lake {
    /// It stays the same through all of a table's versions.
    pub id: String,
    /// It grows with each commit, so that of two copies of a log the newer is known.
    pub age: i64,
    pub columns: Vec<LakeField>,
    /// Sorted by path.
    pub files: Vec<LakeFile>,
}

/// A column, or a field within one, and how to find it in a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LakeField {
    pub field: FieldRef,
    /// Where a file's field has an id too, the ids alone decide.
    pub id: Option<i32>,
    /// What files may call it otherwise.
    pub names: Vec<String>,
    /// Its value in the files that lack it.
    pub default: Option<Value>,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<LakeField>,
    /// The name of a type in it that cannot be read.
    pub unreadable: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LakeFile {
    pub path: Arc<str>,
    /// The columns that have one value in all its rows, by position. `None` is null.
    pub partition: Vec<(usize, Option<Value>)>,
    pub bounds: Vec<ColumnBounds>,
    /// With those that are deleted, if the log says.
    pub rows: Option<u64>,
    /// Counted through the file's row groups.
    pub deleted: RowRanges,
}

/// What the log says of one column's values in one file.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnBounds {
    pub column: usize,
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub may_be_null: bool,
}

/// Files that a worker looks for in one step: a single one, or several of one folder, which it then lists.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileGroup(pub Vec<Arc<str>>);

impl Lake {
    /// The files at these positions. A folder is listed if they are more than a few, and a good part of it.
    pub fn groups(&self, chosen: &[usize]) -> Vec<FileGroup> {
        const FEW: usize = 8;
        const LISTED_PER_WANTED: usize = 32;
        let (mut folders, mut groups) = (BTreeMap::<&str, Vec<Arc<str>>>::new(), Vec::new());
        for path in chosen.iter().map(|&at| &self.files[at].path) {
            folders.entry(folder_of(path)).or_default().push(path.clone());
        }
        for (folder, paths) in folders {
            let from = &self.files[self.files.partition_point(|file| *file.path < *folder)..];
            let below = from.partition_point(|file| file.path.starts_with(folder));
            match paths.len() > FEW.max(below / LISTED_PER_WANTED) {
                true => groups.push(FileGroup(paths)),
                false => groups.extend(paths.into_iter().map(|path| FileGroup(vec![path]))),
            }
        }
        groups
    }
}

pub fn field_id(stored: &Field) -> Option<i32> {
    stored.metadata().get(FIELD_ID)?.parse().ok()
}

impl LakeField {
    /// Its position among a file's columns, or among the fields of a struct in one.
    pub fn find_in(&self, stored: &Fields) -> Option<usize> {
        let by_id = |own: &FieldRef| self.id.is_some() && field_id(own) == self.id;
        let by_name =
            |own: &FieldRef| (self.id.is_none() || field_id(own).is_none()) && self.names.contains(own.name());
        let in_any_case = |own: &FieldRef| self.id.is_none() && self.names.iter().any(|name| alike(name, own.name()));
        let find = |test: &dyn Fn(&FieldRef) -> bool| stored.iter().position(test);
        find(&by_id).or_else(|| find(&by_name)).or_else(|| find(&in_any_case))
    }
}

impl LakeFile {
    /// The value of a column that the file does not store.
    pub fn constant<'a>(&'a self, at: usize, column: &'a LakeField) -> Option<&'a Value> {
        self.partition.iter().find(|(own, _)| *own == at).map_or(&column.default, |(_, value)| value).as_ref()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.path.len()
            + size_of_val(self.partition.as_slice())
            + size_of_val(self.bounds.as_slice())
            + size_of_val(self.deleted.ranges())
    }
}
