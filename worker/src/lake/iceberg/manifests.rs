//! The data files and delete files of a snapshot.

use std::collections::HashMap;

use apache_avro::Reader;
use pagescan_format::value::Value;
use pagescan_protocol::lake::{ColumnBounds, LakeField};

use super::avro::{self, Record, required};
use super::metadata::{Snapshot, Table};
use super::values;
use crate::lake::read::{self, unparsable};
use crate::runtime::pool::in_parallel;
use crate::storage::Storage;
use crate::{Error, Result, Stats};

/// The status of an entry that only records a file's removal.
const DELETED: i64 = 2;

#[derive(PartialEq, Eq)]
pub enum Content {
    Data,
    Positions,
    /// A deletion vector, somewhere in a Puffin file.
    Vector {
        offset: i64,
        length: i64,
        rows: u64,
    },
    /// With the ids of the columns that it compares.
    Equality(Vec<i64>),
}

/// A spec's id, and the value of each of its fields.
pub type Partition = (i64, Vec<Option<Value>>);

pub struct Entry {
    pub content: Content,
    pub path: String,
    /// The path by which delete files name it.
    pub recorded: String,
    /// The recorded path of the only data file that a delete file applies to.
    pub target: Option<String>,
    pub sequence: i64,
    pub rows: Option<u64>,
    pub partition: Partition,
    pub bounds: Vec<ColumnBounds>,
}

impl Entry {
    /// The column's value in all its rows, if it is partitioned by that very column. The inner `None` is null.
    pub fn identity_value(&self, table: &Table, column: &LakeField) -> Option<Result<Option<Value>>> {
        let mut fields = table.spec(self.partition.0).ok()?.iter().zip(&self.partition.1);
        let (_, value) = fields.find(|(field, _)| field.source_id == column.id && field.transform == "identity")?;
        let unfit =
            || Error::damaged("the partition value does not fit the column's type").in_column(column.field.name());
        let fit = |value| values::fitting(value, &column.field).ok_or_else(|| unfit().in_file(&self.path));
        column.unreadable.is_none().then(|| value.clone().map(fit).transpose())
    }
}

struct Manifest {
    path: String,
    /// What its entries have unless they state their own.
    sequence: i64,
    spec: Option<i64>,
    /// How many of its entries the list says are not removals.
    live: Option<i64>,
}

fn encrypted() -> Error {
    Error::unsupported("the Iceberg table uses encryption, which pagescan lacks")
}

fn each_record(reader: Reader<'_, &[u8]>, visit: &mut dyn FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    for value in reader {
        visit(required(Record::of(&value.map_err(unparsable)?), "fields")?)?;
    }
    Ok(())
}

fn manifests(storage: &dyn Storage, table: &Table, snapshot: &Snapshot, stats: &mut Stats) -> Result<Vec<Manifest>> {
    let list = match (&snapshot.manifest_list, &snapshot.manifests) {
        _ if snapshot.key_id.is_some() => return Err(encrypted()),
        (Some(list), _) => table.resolve(list)?,
        (None, Some(paths)) => {
            return paths
                .iter()
                .map(|path| Ok(Manifest { path: table.resolve(path)?, sequence: 0, spec: None, live: None }))
                .collect();
        }
        (None, None) => return Err(Error::damaged("the Iceberg table's snapshot has no manifests")),
    };
    let mut all = Vec::new();
    let mut note = |record: Record<'_>| {
        if record.bytes("key_metadata").is_some_and(|key| !key.is_empty()) {
            return Err(encrypted());
        }
        let count = |status| {
            record.number(&format!("{status}_files_count")).or(record.number(&format!("{status}_data_files_count")))
        };
        all.push(Manifest {
            live: count("added").zip(count("existing")).map(|(added, existing)| added.saturating_add(existing)),
            path: table.resolve(required(record.text("manifest_path"), "manifest_path")?)?,
            sequence: record.number("sequence_number").unwrap_or(0),
            spec: record.number("partition_spec_id"),
        });
        Ok(())
    };
    read::whole(storage, &list, stats, |bytes| each_record(Reader::new(bytes).map_err(unparsable)?, &mut note))?;
    Ok(all)
}

pub fn entries(
    storage: &dyn Storage,
    table: &Table,
    snapshot: &Snapshot,
    columns: &[LakeField],
    stats: &mut Stats,
) -> Result<Vec<Entry>> {
    let parse = |manifest: &Manifest, bytes: &[u8]| {
        let (reader, mut entries) = (Reader::new(bytes).map_err(unparsable)?, Vec::new());
        let own_spec = || std::str::from_utf8(reader.user_metadata().get("partition-spec-id")?).ok()?.parse().ok();
        let spec = manifest.spec.or_else(own_spec).unwrap_or(0);
        each_record(reader, &mut |record| {
            if required(record.number("status"), "status")? != DELETED {
                let sequence = record.number("sequence_number").unwrap_or(manifest.sequence);
                entries.push(entry(table, record.record("data_file")?, spec, sequence, columns)?);
            }
            Ok(())
        })?;
        check_count(entries.len(), manifest.live).map(|()| entries)
    };
    let read = |own: Manifest, stats: &mut Stats| read::whole(storage, &own.path, stats, |bytes| parse(&own, bytes));
    let (entries, cost) = in_parallel(manifests(storage, table, snapshot, stats)?, read)?;
    stats.add(&cost);
    let entries = Vec::from_iter(entries.into_iter().flatten());
    let data = entries.iter().filter(|entry| entry.content == Content::Data).count();
    for (found, total) in [(data, "total-data-files"), (entries.len() - data, "total-delete-files")] {
        check_count(found, snapshot.summary[total].as_str().and_then(|stated| stated.parse().ok()))?;
    }
    Ok(entries)
}

/// An Avro file that is cut between two blocks looks whole.
fn check_count(found: usize, stated: Option<i64>) -> Result<()> {
    match stated.filter(|&stated| stated > found as i64) {
        Some(stated) => {
            Err(Error::damaged(format!("the Iceberg table's manifests have only {found} of {stated} files")))
        }
        None => Ok(()),
    }
}

fn entry(table: &Table, file: Record<'_>, spec: i64, sequence: i64, columns: &[LakeField]) -> Result<Entry> {
    let (recorded, number) = (required(file.text("file_path"), "file_path")?, |name| required(file.number(name), name));
    let path = table.resolve(recorded)?;
    let format = required(file.text("file_format"), "file_format")?.to_uppercase();
    let content = match (file.number("content").unwrap_or(0), format.as_str()) {
        _ if file.bytes("key_metadata").is_some_and(|key| !key.is_empty()) => return Err(encrypted()),
        (0, "PARQUET") => Content::Data,
        (1, "PARQUET") => Content::Positions,
        (1, "PUFFIN") => Content::Vector {
            offset: number("content_offset")?,
            length: number("content_size_in_bytes")?,
            rows: number("record_count")? as u64,
        },
        (2, "PARQUET") => {
            let ids: Option<Vec<_>> = file.items("equality_ids").iter().map(avro::number).collect();
            Content::Equality(required(ids.filter(|ids| !ids.is_empty()), "equality_ids")?)
        }
        (0..=2, _) => {
            return Err(Error::unsupported(format!("this file is {format}, and pagescan reads Parquet")).in_file(&path));
        }
        (other, _) => return Err(Error::unsupported(format!("pagescan lacks Iceberg's content type {other}"))),
    };
    let values = file.record("partition").map_or(&[][..], |partition| partition.0);
    if values.len() != table.spec(spec)?.len() {
        return Err(unparsable(format!("a file's partition does not fit spec {spec}")));
    }
    Ok(Entry {
        bounds: if content == Content::Data { bounds(file, columns) } else { Vec::new() },
        content,
        path,
        recorded: recorded.to_owned(),
        target: file.text("referenced_data_file").map(str::to_owned),
        sequence,
        // Some tools that import files write 0 or -1, for a count that they do not know.
        rows: file.number("record_count").filter(|&rows| rows > 0).map(i64::unsigned_abs),
        partition: (spec, values.iter().map(|(_, value)| values::from_avro(value)).collect::<Result<_>>()?),
    })
}

fn bounds(file: Record<'_>, columns: &[LakeField]) -> Vec<ColumnBounds> {
    let [lower, upper, nulls] =
        ["lower_bounds", "upper_bounds", "null_value_counts"].map(|name| HashMap::<_, _>::from_iter(file.by_id(name)));
    let bounds = |(column, own): (usize, &LakeField)| {
        let id = i64::from(own.id.filter(|_| own.children.is_empty())?);
        let [min, max] = [&lower, &upper].map(|all| values::bound(all.get(&id)?.bytes("value")?, own));
        let may_be_null = nulls.get(&id).and_then(|count| count.number("value")) != Some(0);
        (min.is_some() || max.is_some() || !may_be_null).then_some(ColumnBounds { column, min, max, may_be_null })
    };
    columns.iter().enumerate().filter_map(bounds).collect()
}
