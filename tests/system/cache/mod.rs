//! The GPU cache: it never changes an answer, it keeps the right things, and work finds it.

mod answers;
mod eviction;
mod files;
mod placement;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use pagescan_tests::files::pages_of;
use pagescan_worker::Stats;
use rand::prelude::*;

use crate::rig::{Client, Rig};

/// With a cache of this limit, or of the default.
fn rig(limit: Option<u64>) -> Rig {
    let mut rig = Rig::new();
    rig.settings.gpu_cache = limit;
    rig
}

/// A file that has only just been written is not cached.
fn let_files_settle() {
    std::thread::sleep(Duration::from_millis(50));
}

/// About what one row group of [`write_numbers`] takes in the cache.
const GROUP_BYTES: u64 = 8400;

/// A column `x` of random 32-bit numbers, in row groups of 2048 rows. Returns their sum.
fn write_numbers(rig: &Rig, name: &str, row_groups: usize, seed: u64) -> i64 {
    let mut random = StdRng::seed_from_u64(seed);
    let values = Vec::from_iter((0..2048 * row_groups).map(|_| i64::from(random.random::<u32>())));
    let batch = RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(values.clone())) as ArrayRef)]).unwrap();
    rig.write(name, &batch, pages_of(512).set_dictionary_enabled(false).set_max_row_group_row_count(Some(2048)));
    let_files_settle();
    values.iter().sum()
}

/// Checks the sum of `x`.
#[track_caller]
fn sum(client: &Client, table: &str, expected: i64) -> Stats {
    let (rows, stats) = client.query(&format!("select sum(x) from {table}"));
    assert_eq!(rows, [[expected.to_string()]]);
    stats
}

fn hits_and_misses(stats: Stats) -> (u64, u64) {
    (stats.gpu_cache_hits, stats.gpu_cache_misses)
}
