//! The lines of a Delta log, for a table in the folder `t`.

use super::{put, vector};
use crate::rig::Rig;

pub fn commit(rig: &Rig, version: u32, lines: &[String]) {
    put(rig, &format!("t/_delta_log/{version:020}.json"), lines.join("\n"));
}

pub fn protocol(feature: &str) -> String {
    format!(r#"{{"protocol": {{"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["{feature}"]}}}}"#)
}

/// `kind` is JSON.
pub fn field(name: &str, kind: &str, physical: &str) -> String {
    format!(r#"{{"name": "{name}", "type": {kind}, "metadata": {{"delta.columnMapping.physicalName": "{physical}"}}}}"#)
}

pub fn long(name: &str) -> String {
    field(name, r#""long""#, name)
}

pub fn structure(fields: &[String]) -> String {
    format!(r#"{{"type": "struct", "fields": [{}]}}"#, fields.join(", "))
}

/// Its columns are mapped by name if the protocol allows that.
pub fn metadata(fields: &[String], partitions: &[&str]) -> String {
    format!(
        r#"{{"metaData": {{"id": "one", "schemaString": {:?}, "partitionColumns": {partitions:?},
            "configuration": {{"delta.columnMapping.mode": "name"}}}}}}"#,
        structure(fields)
    )
    .replace('\n', "")
}

/// `more` is empty, or further members that each follow a comma.
pub fn add(path: &str, more: &str) -> String {
    format!(r#"{{"add": {{"path": "{path}"{more}}}}}"#)
}

pub fn remove(path: &str, more: &str) -> String {
    format!(r#"{{"remove": {{"path": "{path}"{more}}}}}"#)
}

/// Writes a file with one vector, whose UUID ends in this digit. Returns the member that refers to it.
pub fn deleting(rig: &Rig, digit: u8, rows: &[u16]) -> String {
    let framed = vector(rows);
    put(rig, &vector_path(digit), [&[1], framed.as_slice()].concat());
    format!(
        r#", "deletionVector": {{"storageType": "u", "pathOrInlineDv": "ab{digit:020}", "offset": 1, "sizeInBytes": {}, "cardinality": {}}}"#,
        framed.len() - 8,
        rows.len()
    )
}

pub fn vector_path(digit: u8) -> String {
    format!("t/ab/deletion_vector_00000000-0000-0000-0000-{digit:012}.bin")
}
