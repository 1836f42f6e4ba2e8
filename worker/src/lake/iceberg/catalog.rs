//! A table as a REST catalog describes it. The catalog alone knows which metadata is current, and sends that whole.

use std::hash::{Hash, Hasher};

use pagescan_protocol::lake::LogState;
use serde::Deserialize;
use serde_json::value::RawValue;
use twox_hash::XxHash64;

use super::Table;
use crate::storage::{Snapshots, Storage};
use crate::{Error, ErrorKind, Result};

/// The rest of the answer may hold credentials, and is never read.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
}

fn load(storage: &dyn Storage, location: &str, snapshots: Snapshots) -> Result<Loaded> {
    serde_json::from_slice(&storage.load_table(location, snapshots)?)
        .map_err(|_| Error::new(ErrorKind::Io, "the catalog's answer holds no Iceberg table"))
}

/// The metadata's path is not enough, since a table that is created anew may come to have the same.
pub fn state(storage: &dyn Storage, location: &str) -> Result<LogState> {
    let Loaded { metadata_location, metadata } = load(storage, location, Snapshots::Referenced)?;
    let table = Table::in_place(metadata.get())?;
    let mut hasher = XxHash64::with_seed(0);
    (metadata_location, table.table_uuid, table.last_updated_ms, table.current_snapshot_id).hash(&mut hasher);
    Ok(LogState { stamp: hasher.finish(), end: None })
}

pub fn table(storage: &dyn Storage, location: &str) -> Result<Table> {
    Table::in_place(load(storage, location, Snapshots::All)?.metadata.get())
}
