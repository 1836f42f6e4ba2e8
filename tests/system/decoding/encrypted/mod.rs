//! Encrypted files give their rows to those who have the keys, and an error to everyone else.

mod damage;
mod keys;
mod reads;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use crate::rig::Rig;

/// For the workers that are made from now on.
fn give_keys(rig: &mut Rig, text: &str) {
    std::fs::write(rig.path("keys.toml"), text).unwrap();
    rig.settings.key_file = Some(rig.path("keys.toml"));
}

/// `id` and `pay` are in order. `name` has ten values, among which `name 5` is missing.
fn people(rows: i64) -> RecordBatch {
    let numbers = |factor: i64| Arc::new(Int64Array::from_iter_values((0..rows).map(|id| id * factor))) as ArrayRef;
    let names = StringArray::from_iter_values((0..rows).map(|id| format!("name {}", id % 10 * 2)));
    RecordBatch::try_from_iter([("id", numbers(1)), ("pay", numbers(3)), ("name", Arc::new(names))]).unwrap()
}
