//! What stays in a cache that is full.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use pagescan_kernels::emulator::Options;
use pagescan_kernels::testing;
use pagescan_tests::files::pages_of;
use rand::prelude::*;

use super::{GROUP_BYTES, hits_and_misses, let_files_settle, rig, sum, write_numbers};

#[test]
fn a_table_of_twice_the_size_keeps_half_there() {
    let rig = rig(Some(20 * GROUP_BYTES));
    let (total, client) = (write_numbers(&rig, "t", 40, 1), rig.client(Some(&testing::emulated())));
    let scans = [(); 8].map(|()| sum(&client, "t", total));
    assert!(scans.iter().all(|stats| stats.gpu_cache_bytes <= 20 * GROUP_BYTES));
    let hits = scans.each_ref().map(|stats| stats.gpu_cache_hits);
    assert!(hits.is_sorted() && hits[1] >= 10 && hits[4] >= 18, "{hits:?}");
    assert!(scans.iter().all(|stats| stats.pages_read == 4 * stats.gpu_cache_misses), "no page is read twice");
}

#[test]
fn a_scan_of_twice_the_size_keeps_all_columns_of_a_part() {
    let rig = rig(Some(24 * GROUP_BYTES));
    let mut random = StdRng::seed_from_u64(1);
    let mut column = || Int64Array::from_iter_values((0..2048 * 24).map(|_| i64::from(random.random::<u32>())));
    let batch = RecordBatch::try_from_iter(["x", "y"].map(|name| (name, Arc::new(column()) as ArrayRef))).unwrap();
    rig.write("t", &batch, pages_of(512).set_dictionary_enabled(false).set_max_row_group_row_count(Some(2048)));
    let_files_settle();
    let (client, sql) = (rig.client(Some(&testing::emulated())), "select sum(y) from t where x % 2 = 0");
    let expected = rig.client(None).query(sql).0;
    (0..6).for_each(|_| assert_eq!(client.query(sql).0, expected));
    let [x, y] = ["x", "y"].map(|name| client.query(&format!("select sum({name}) from t")).1.gpu_cache_hits);
    assert!(x.abs_diff(y) <= 3 && y >= 10, "{x} and {y}");
}

#[test]
fn a_huge_scan_leaves_what_is_hot() {
    let rig = rig(Some(12 * GROUP_BYTES));
    let (hot, huge) = (write_numbers(&rig, "hot", 5, 1), write_numbers(&rig, "huge", 40, 2));
    let client = rig.client(Some(&testing::emulated()));
    sum(&client, "hot", hot);
    // Nor does a statement that reads it twice.
    client.query("select sum(x) from huge union all select sum(x) from huge where x > (select min(x) from huge)");
    for _ in 0..3 {
        assert_eq!(hits_and_misses(sum(&client, "hot", hot)), (5, 0));
        sum(&client, "huge", huge);
    }
}

#[test]
fn what_has_become_hot_replaces_what_was() {
    let rig = rig(Some(12 * GROUP_BYTES));
    let (old, new) = (write_numbers(&rig, "old", 12, 1), write_numbers(&rig, "new", 5, 2));
    let client = rig.client(Some(&testing::emulated()));
    assert!([(); 5].map(|()| sum(&client, "old", old).gpu_cache_hits)[4] >= 10);
    assert_eq!([(); 3].map(|()| sum(&client, "new", new).gpu_cache_hits), [0, 0, 5]);
}

#[test]
fn a_cache_too_small_for_any_segment_fails_nothing() {
    let rig = rig(Some(100));
    let (total, client) = (write_numbers(&rig, "t", 3, 1), rig.client(Some(&testing::emulated())));
    assert_eq!(
        [(); 3].map(|()| sum(&client, "t", total)).map(|stats| (stats.pages_read, stats.gpu_cache_bytes)),
        [(12, 0); 3]
    );
}

#[test]
fn by_default_it_takes_most_of_what_is_free_and_gives_that_back() {
    let device = testing::emulated_with(Options { memory_bytes: 8 << 20, ..Options::default() });
    let mut rig = rig(None);
    (rig.memory.device_bytes, rig.memory.separate_allocations) = (2 << 20, false);
    let (total, client) = (write_numbers(&rig, "t", 4, 1), rig.client(Some(&device)));
    assert_eq!([(); 2].map(|()| sum(&client, "t", total).gpu_cache_hits), [0, 4]);
    assert_eq!(device.free_and_total().unwrap().0, (8 << 20) / 10);

    // Another worker on that GPU needs more than is free for its first lane.
    rig.settings.gpu_cache = Some(0);
    assert_eq!(sum(&rig.client(Some(&device)), "t", total).pages_decoded_gpu, 16);
    let stats = sum(&client, "t", total);
    assert_eq!((stats.gpu_cache_hits, stats.gpu_cache_bytes, stats.pages_decoded_gpu), (0, 0, 16));
}
