//! Writes the logs of Delta Lake and Iceberg tables by hand. `tests/clients` has tables from real writers.

pub mod delta;
pub mod iceberg;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use pagescan_tests::files::pages_of;

use crate::rig::{Client, Rig};

pub fn put(rig: &Rig, path: &str, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(rig.path(path).parent().unwrap()).unwrap();
    std::fs::write(rig.path(path), content).unwrap();
}

/// A file of 64-bit columns, each with a name and a field id. A value of -1 is null.
pub fn numbers(rig: &Rig, path: &str, columns: &[(&str, i32, &[i64])]) {
    let array = |values: &[i64]| Int64Array::from_iter(values.iter().map(|&value| (value != -1).then_some(value)));
    let arrays = Vec::from_iter(columns.iter().map(|(.., values)| Arc::new(array(values)) as ArrayRef));
    let field = |((name, id, _), array): (&(&str, i32, _), &ArrayRef)| {
        let id = HashMap::from([("PARQUET:field_id".to_owned(), id.to_string())]);
        Field::new(*name, array.data_type().clone(), true).with_metadata(id)
    };
    let schema = Schema::new(Vec::from_iter(columns.iter().zip(&arrays).map(field)));
    rig.write(path, &RecordBatch::try_new(schema.into(), arrays).unwrap(), pages_of(10));
}

/// A deletion vector between its length and its checksum. It holds up to 4096 rows, which are in order.
pub fn vector(rows: &[u16]) -> Vec<u8> {
    let mut body = vec![0xd1, 0xd3, 0x39, 0x64];
    // One 32-bit bitmap with the key 0, of one container of the array kind.
    body.extend([1_u32, 0, 0, 12346, 1, (rows.len() as u32 - 1) << 16, 16].iter().flat_map(|word| word.to_le_bytes()));
    body.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
    let mut checksum = flate2::Crc::new();
    checksum.update(&body);
    [&(body.len() as u32).to_be_bytes(), body.as_slice(), &checksum.sum().to_be_bytes()].concat()
}

/// The rows in sorted order, as in `1 a, 2 b`.
pub fn text(client: &Client, sql: &str) -> String {
    let mut rows = Vec::from_iter(client.query(sql).0.iter().map(|row| row.join(" ")));
    rows.sort();
    rows.join(", ")
}
