//! A table's current metadata file: its schemas, partition specs and snapshots.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use flate2::read::GzDecoder;
use pagescan_protocol::lake::AsOf;
use serde::Deserialize;
use serde_json::Value as Json;

use super::schema::{self, NameMapping};
use crate::lake::log::{Log, VERSION_HINT, metadata_number};
use crate::lake::paths;
use crate::lake::read::{self, unparsable};
use crate::storage::Storage;
use crate::{Error, ErrorKind, Result, Stats};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// What a small compressed file may unpack to.
const MAX_METADATA_BYTES: u64 = 1 << 30;

/// Version 1 may have one `schema` and one `partition-spec` in the place of the lists.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Table {
    /// Where it was opened. It may have been moved there from its `location`.
    #[serde(skip)]
    folder: String,
    pub location: String,
    pub table_uuid: Option<String>,
    pub last_updated_ms: i64,
    schema: Option<Json>,
    #[serde(default)]
    schemas: Vec<Json>,
    current_schema_id: Option<i64>,
    partition_spec: Option<Vec<PartitionField>>,
    #[serde(default)]
    partition_specs: Vec<PartitionSpec>,
    #[serde(default)]
    properties: HashMap<String, Json>,
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    snapshot_log: Vec<Logged>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FormatVersion {
    format_version: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PartitionSpec {
    spec_id: i64,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: Option<i32>,
    pub transform: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    snapshot_id: i64,
    schema_id: Option<i64>,
    pub manifest_list: Option<String>,
    /// In version 1, in the place of a list.
    pub manifests: Option<Vec<String>>,
    pub key_id: Option<String>,
    #[serde(default)]
    pub summary: Json,
}

/// When a snapshot became the current one.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Logged {
    snapshot_id: i64,
    timestamp_ms: i64,
}

/// The one that the hint names, or else the one with the highest number.
fn current_name<'a>(storage: &dyn Storage, log: &'a Log, stats: &mut Stats) -> Result<&'a str> {
    let names = || log.files.iter().map(|(name, _)| name.as_str()).filter(|name| *name != VERSION_HINT);
    let text = |bytes: &[u8]| Ok(String::from_utf8_lossy(bytes).trim().to_owned());
    let has_hint = names().count() < log.files.len();
    let hint = if has_hint { read::whole(storage, &log.path(VERSION_HINT), stats, text)? } else { String::new() };
    let highest = names().filter_map(metadata_number).max();
    let candidates: Vec<&str> = match hint.parse::<u64>() {
        // A writer commits first and mends the hint afterwards, if it lives to.
        Ok(mut number) => {
            let exists = |own: u64| names().any(|name| name.starts_with('v') && metadata_number(name) == Some(own));
            while number.checked_add(1).is_some_and(exists) {
                number += 1;
            }
            names().filter(|name| metadata_number(name) == Some(number)).collect()
        }
        Err(_) if hint.is_empty() => names().filter(|name| metadata_number(name) == highest).collect(),
        Err(_) => names().filter(|name| *name == hint || name.strip_suffix(".metadata.json") == Some(&hint)).collect(),
    };
    match candidates[..] {
        [name] => Ok(name),
        [] => Err(Error::damaged(format!("the Iceberg table lacks the metadata file that {VERSION_HINT} names"))),
        [one, other, ..] => Err(undecided(one, other)),
    }
}

fn undecided(one: &str, other: &str) -> Error {
    Error::invalid(format!(
        "only the Iceberg table's catalog knows whether {one} or {other} is current; give that file as the location"
    ))
}

/// The files that may be later than the one with the right number. Numbers start again when a table is created anew, or
/// is handed to a catalog, and a catalog mends no hint.
fn rivals(log: &Log) -> BTreeSet<&str> {
    let files = || log.files.iter().filter_map(|(name, stat)| Some((metadata_number(name)?, name.as_str(), stat)));
    let mut numbered = Vec::from_iter(files().map(|(number, name, _)| (number, name)));
    numbered.sort_unstable();
    let repeated = numbered.chunk_by(|one, other| one.0 == other.0).rfind(|same| same.len() > 1).unwrap_or_default();
    let of_catalog = numbered.iter().rfind(|(_, name)| !name.starts_with('v'));
    let written_last = files().max_by_key(|(number, _, stat)| (stat.modified, *number)).map(|(_, name, _)| name);
    repeated.iter().chain(of_catalog).map(|(_, name)| *name).chain(written_last).collect()
}

fn parse(bytes: &[u8]) -> Result<Table> {
    let mut unpacked = Vec::new();
    if bytes.starts_with(&GZIP_MAGIC) {
        GzDecoder::new(bytes).take(MAX_METADATA_BYTES).read_to_end(&mut unpacked).map_err(unparsable)?;
    }
    let json = if unpacked.is_empty() { bytes } else { &unpacked };
    let unparsable = |error| Error::damaged(format!("the Iceberg table's metadata cannot be parsed ({error})"));
    match serde_json::from_slice::<FormatVersion>(json).map_err(unparsable)?.format_version {
        1..=3 => serde_json::from_slice(json).map_err(unparsable),
        other => Err(Error::unsupported(format!(
            "the table has Iceberg's format version {other}, and pagescan reads 1 to 3"
        ))),
    }
}

impl Table {
    pub fn current(storage: &dyn Storage, log: &Log, stats: &mut Stats) -> Result<Self> {
        let name = current_name(storage, log, stats)?;
        let table = read::whole(storage, &log.path(name), stats, parse)?;
        for rival in rivals(log).into_iter().filter(|rival| *rival != name) {
            match read::whole(storage, &log.path(rival), stats, parse) {
                Ok(own) if own.last_updated_ms > table.last_updated_ms => return Err(undecided(name, rival)),
                // One that cannot be parsed was never committed.
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => {}
            }
        }
        Ok(Self { folder: log.table.clone(), ..table })
    }

    /// From metadata that a catalog has sent. The table is where that says.
    pub fn in_place(json: &str) -> Result<Self> {
        let table = parse(json.as_bytes())?;
        Ok(Self { folder: format!("{}/", paths::plain(&table.location).trim_end_matches('/')), ..table })
    }

    /// Where a file is now. Iceberg's paths are not percent-encoded.
    pub fn resolve(&self, recorded: &str) -> Result<String> {
        let (path, location) = (paths::plain(recorded), paths::plain(&self.location));
        match path.strip_prefix(location.trim_end_matches('/')).filter(|rest| rest.starts_with('/')) {
            Some(rest) => paths::resolve(&self.folder, rest.trim_start_matches('/')),
            None if paths::is_absolute(&path) => paths::resolve(&self.folder, &path),
            None => Err(Error::invalid(format!("the table names {path}, which lies outside its location {location}"))),
        }
    }

    /// `None` if nothing has been written yet.
    pub fn snapshot(&self, as_of: AsOf) -> Result<Option<&Snapshot>> {
        let id = match as_of {
            AsOf::Now => self.current_snapshot_id.filter(|id| *id != -1),
            AsOf::Version(id) => Some(id),
            AsOf::Time(time) => match self.snapshot_log.iter().rfind(|logged| logged.timestamp_ms <= time) {
                Some(logged) => Some(logged.snapshot_id),
                None => return Err(Error::invalid(format!("the table has no snapshot as early as {as_of}"))),
            },
        };
        let find = |id: i64| {
            self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id).ok_or_else(|| {
                let ids = pagescan_error::choices(self.snapshots.iter().rev().map(|snapshot| snapshot.snapshot_id));
                Error::invalid(format!("the table has no snapshot {id}; its snapshots are {ids}"))
            })
        };
        id.map(find).transpose()
    }

    /// The one that a snapshot was written with, or else the current one.
    pub fn schema(&self, snapshot: Option<&Snapshot>) -> Result<&Json> {
        let found = match snapshot.and_then(|snapshot| snapshot.schema_id).or(self.current_schema_id) {
            Some(id) if !self.schemas.is_empty() => self.schemas.iter().find(|own| own["schema-id"] == id),
            _ => self.schema.as_ref(),
        };
        found.ok_or_else(|| Error::damaged("the Iceberg table's metadata lacks its schema"))
    }

    /// The newest first.
    pub fn all_schemas(&self) -> impl Iterator<Item = &Json> {
        self.schema(None).into_iter().chain(self.schemas.iter().rev())
    }

    pub fn name_mapping(&self) -> Result<NameMapping> {
        let stated = self.properties.get("schema.name-mapping.default").and_then(Json::as_str);
        stated.map_or_else(|| Ok(NameMapping::new()), schema::name_mapping)
    }

    pub fn spec(&self, id: i64) -> Result<&[PartitionField]> {
        let listed = self.partition_specs.iter().find(|spec| spec.spec_id == id).map(|spec| spec.fields.as_slice());
        let found = listed.or(self.partition_spec.as_deref().filter(|_| self.partition_specs.is_empty()));
        found.ok_or_else(|| Error::damaged(format!("the Iceberg table's metadata lacks partition spec {id}")))
    }
}
