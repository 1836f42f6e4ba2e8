//! The metadata of an Iceberg table that was written at `s3://lake/t`, and lies in the folder `t`.

use super::put;
use crate::rig::Rig;

pub const LOCATION: &str = "s3://lake/t";

const MANIFEST: &str = r#"{"type": "record", "name": "entry", "fields": [
    {"name": "status", "type": "int"},
    {"name": "sequence_number", "type": "long"},
    {"name": "data_file", "type": {"type": "record", "name": "file", "fields": [
        {"name": "content", "type": "int"},
        {"name": "file_path", "type": "string"},
        {"name": "file_format", "type": "string"},
        {"name": "partition", "type": {"type": "record", "name": "partition", "fields": [PARTITION]}},
        {"name": "equality_ids", "type": {"type": "array", "items": "int"}},
        {"name": "referenced_data_file", "type": ["null", "string"]},
        {"name": "content_offset", "type": "long"},
        {"name": "content_size_in_bytes", "type": "long"},
        {"name": "record_count", "type": "long"}]}}]}"#;

const LIST: &str = r#"{"type": "record", "name": "manifest", "fields": [
    {"name": "manifest_path", "type": "string"}, {"name": "partition_spec_id", "type": "int"}]}"#;

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Data,
    Orc,
    Positions,
    /// Its data file, its length, and how many rows it deletes.
    Vector(&'a str, usize, usize),
    /// The id of the column that it compares.
    Equality(i64),
}

/// Its kind, its name, its sequence number, and its value of the column with the id 9 if it is partitioned by that.
pub type File<'a> = (Kind<'a>, &'a str, i64, Option<i64>);

fn long(number: i64) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), ((number << 1) ^ (number >> 63)) as u64);
    while rest > 0x7f {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

fn avro(schema: &str, records: &[Vec<u8>]) -> Vec<u8> {
    let header = [b"Obj\x01".to_vec(), long(1), sized("avro.schema"), sized(schema), long(0), vec![7; 16]];
    [header.concat(), long(records.len() as i64), sized(records.concat()), vec![7; 16]].concat()
}

fn entry(&(kind, name, sequence, partition): &File<'_>) -> Vec<u8> {
    let (content, format) = match kind {
        Kind::Data => (0, "PARQUET"),
        Kind::Orc => (0, "ORC"),
        Kind::Positions => (1, "PARQUET"),
        Kind::Vector(..) => (1, "PUFFIN"),
        Kind::Equality(_) => (2, "PARQUET"),
    };
    let ids = if let Kind::Equality(id) = kind { vec![1, id, 0] } else { vec![0] };
    let vector = match kind {
        Kind::Vector(target, length, rows) => {
            [long(1), sized(format!("{LOCATION}/{target}")), long(0), long(length as i64), long(rows as i64)].concat()
        }
        _ => vec![0; 4],
    };
    let head = [long(1), long(sequence), long(content), sized(format!("{LOCATION}/{name}")), sized(format)].concat();
    [head, partition.into_iter().chain(ids).flat_map(long).collect(), vector].concat()
}

/// Commits snapshot number `id`, at `id` seconds after 1970. `fields` is JSON.
pub fn commit(rig: &Rig, id: usize, fields: &str, files: &[File<'_>]) {
    let mut manifests = Vec::new();
    for (at, file) in files.iter().enumerate() {
        let partition = if file.3.is_some() { r#"{"name": "part", "type": "long"}"# } else { "" };
        let name = format!("metadata/{id}-m{at}.avro");
        put(rig, &format!("t/{name}"), avro(&MANIFEST.replace("PARTITION", partition), &[entry(file)]));
        manifests.push([sized(format!("{LOCATION}/{name}")), long(file.3.is_some().into())].concat());
    }
    put(rig, &format!("t/metadata/snap-{id}.avro"), avro(LIST, &manifests));
    let snapshot = |id| {
        format!(
            r#"{{"snapshot-id": {id}, "timestamp-ms": {id}000, "manifest-list": "{LOCATION}/metadata/snap-{id}.avro"}}"#
        )
    };
    let snapshots = Vec::from_iter((1..=id).map(snapshot)).join(", ");
    let metadata = format!(
        r#"{{"format-version": 3, "location": "{LOCATION}", "last-updated-ms": {id}000,
            "current-schema-id": 0, "schemas": [{{"schema-id": 0, "type": "struct", "fields": [{fields}]}}],
            "partition-specs": [{{"spec-id": 0, "fields": []}},
                                {{"spec-id": 1, "fields": [{{"source-id": 9, "transform": "identity"}}]}}],
            "current-snapshot-id": {id}, "snapshots": [{snapshots}], "snapshot-log": [{snapshots}]}}"#
    );
    put(rig, &format!("t/metadata/v{id}.metadata.json"), metadata);
}
