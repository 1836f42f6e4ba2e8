//! The registry's keys and values.

use pagescan_error::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store::{Change, Entries, Entry};

/// Holds the format's version. Every write rewrites it, on the condition that no other has since it was read.
pub(super) const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";
pub(super) const WORKERS: &str = "workers/";
pub(super) const FOLDERS: &str = "folders/";
pub(super) const LISTS: &str = "lists/";
pub(super) const TABLES: &str = "tables/";

/// A running worker, under its lease. Its key is the id of its data folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub url: String,
    pub gpus: Vec<String>,
    pub protocol: u32,
}

/// A data folder stays until an operator forgets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folder {
    pub last_url: String,
    /// Whether its worker left of its own accord, rather than lost its lease.
    #[serde(default)]
    pub left: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Parquet {
        location: String,
    },
    /// A kind of its own, so that a release which would ignore the columns refuses it.
    TypedParquet {
        location: String,
        columns: Vec<DeclaredColumn>,
        /// Whether the table has no other columns.
        whole: bool,
    },
    /// The whole `CREATE VIEW` statement.
    View {
        sql: String,
        /// Whether a name without quotes is a table's alone. In a view that lacks this key, it may be a folder's.
        #[serde(default)]
        quoted_paths: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredColumn {
    pub name: String,
    /// As `arrow_cast` takes it.
    #[serde(rename = "type")]
    pub data_type: String,
}

/// The registry at one moment.
#[derive(Debug, Default)]
pub struct State {
    pub(super) entries: Entries,
    /// Why this may be out of date.
    pub(super) outage: Option<Error>,
}

pub(super) fn put(key: String, value: &impl Serialize) -> Change {
    Change::Put { key, value: serde_json::to_vec(value).expect("records have only text keys"), lease: None }
}

pub(super) fn parse<T: DeserializeOwned>(key: &str, entry: &Entry) -> Result<T> {
    serde_json::from_slice(&entry.value)
        .map_err(|error| Error::unsupported(format!("the key {key} in etcd is unreadable: {error}")))
}

/// The revision for a write to depend on.
pub(super) fn check_format(entry: Option<&Entry>) -> Result<i64> {
    match entry {
        Some(entry) if entry.value != FORMAT => Err(Error::unsupported(format!(
            "the cluster's data in etcd has format {}, and this version reads {FORMAT}; upgrade pagescan",
            String::from_utf8_lossy(&entry.value)
        ))),
        entry => Ok(entry.map_or(0, |entry| entry.revision)),
    }
}

pub(super) fn touch_format() -> Change {
    Change::Put { key: FORMAT_KEY.to_owned(), value: FORMAT.into(), lease: None }
}

impl State {
    pub(super) fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Entry)> {
        self.entries.range(prefix.to_owned()..).map_while(move |(key, entry)| Some((key.strip_prefix(prefix)?, entry)))
    }

    pub(super) fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.entries.get(key).map(|entry| parse(key, entry)).transpose()
    }

    pub(super) fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        check_format(self.entries.get(FORMAT_KEY))?;
        let record = |(name, entry): (&str, _)| Ok((name.to_owned(), parse(&format!("{prefix}{name}"), entry)?));
        self.under(prefix).map(record).collect()
    }

    pub fn workers(&self) -> Result<Vec<(String, WorkerRecord)>> {
        self.all(WORKERS)
    }

    pub fn is_away(&self, folder: &str) -> bool {
        !self.entries.contains_key(&format!("{WORKERS}{folder}"))
    }

    pub fn folders(&self) -> Result<Vec<(String, Folder)>> {
        self.all(FOLDERS)
    }

    pub fn tables(&self) -> Result<Vec<(String, Definition)>> {
        self.all(TABLES)
    }

    pub fn table_names(&self) -> Vec<String> {
        self.under(TABLES).map(|(name, _)| name.to_owned()).collect()
    }

    pub fn table(&self, name: &str) -> Result<Option<Definition>> {
        self.read(&format!("{TABLES}{name}"))
    }

    /// Those of the Parquet tables.
    pub(super) fn table_locations(&self) -> Result<std::collections::BTreeSet<String>> {
        let location = |(_, table)| match table {
            Definition::Parquet { location } | Definition::TypedParquet { location, .. } => Some(location),
            Definition::View { .. } => None,
        };
        Ok(self.tables()?.into_iter().filter_map(location).collect())
    }
}

pub(super) fn format_revision(state: &State) -> i64 {
    state.entries.get(FORMAT_KEY).map_or(0, |entry| entry.revision)
}
