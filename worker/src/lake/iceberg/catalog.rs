//! A table as a REST catalog describes it. The catalog alone knows which metadata is current, and sends that whole.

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

pub fn state(storage: &dyn Storage, location: &str) -> Result<LogState> {
    let Loaded { metadata_location, metadata } = load(storage, location, Snapshots::Referenced)?;
    let telling = metadata_location.as_deref().filter(|path| !path.is_empty()).unwrap_or(metadata.get());
    Ok(LogState { stamp: XxHash64::oneshot(0, telling.as_bytes()), end: None })
}

pub fn table(storage: &dyn Storage, location: &str) -> Result<Table> {
    Table::in_place(load(storage, location, Snapshots::All)?.metadata.get())
}
