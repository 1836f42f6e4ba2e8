//! Tables in object stores. Every test names its own endpoint on loopback, and its own credentials.

mod access;
mod catalogs;
mod disk_cache;
mod encrypted;
mod listings;
mod mock;
mod reads;
mod seaweedfs;
mod writes;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use mock::{KEY_ID, MockStore};
use pagescan_tests::files::pages_of;
use pagescan_worker::Settings;
use parquet::basic::Compression;

use crate::rig::{Client, Rig};

const SUM: &str = "select sum(id), sum(twice) from 's3://lake/t/'";

fn use_s3(settings: &mut Settings, endpoint: &str, key_id: &str, secret: &str) {
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", key_id),
        ("AWS_SECRET_ACCESS_KEY", secret),
    ];
    set_variables(settings, &variables);
}

fn set_variables(settings: &mut Settings, variables: &[(&str, &str)]) {
    settings.set_store_variables(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
}

/// The rig's data folder is also `s3://lake/`, so each URL can be compared with a path.
fn lake() -> (Rig, MockStore) {
    let mut rig = Rig::new();
    let store = MockStore::serve(rig.path(""));
    use_s3(&mut rig.settings, &store.endpoint, KEY_ID, "test-secret");
    (rig.settings.stores, rig.settings.max_read) = (vec!["s3://lake/".into()], 4 << 20);
    (rig, store)
}

/// Sixteen bytes to a row, a thousand rows to a page, and ten pages to a row group. Returns the file's size.
fn write_ids(rig: &Rig, path: &str, ids: Range<i64>) -> usize {
    let column = |factor: i64| Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id * factor))) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("id", column(1)), ("twice", column(2))]).unwrap();
    let layout = pages_of(1000).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    rig.write(path, &batch, layout.set_max_row_group_row_count(Some(10_000)));
    rig.path(path).metadata().unwrap().len() as usize
}

#[track_caller]
fn assert_sums(client: &Client, ids: Range<i64>) {
    let sum: i64 = ids.sum();
    assert_eq!(client.query(SUM).0, [[sum.to_string(), (2 * sum).to_string()]]);
}

/// The bytes of objects that the store sends meanwhile.
fn fetched(store: &MockStore, work: impl FnOnce()) -> usize {
    let before = store.state().sent;
    work();
    store.state().sent - before
}
