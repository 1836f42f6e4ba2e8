//! What is cached follows the files, and filling the cache costs a query nothing that it would notice.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;
use pagescan_tests::footer;
use parquet::basic::Compression;

use super::{hits_and_misses, let_files_settle, rig, sum, write_numbers};
use crate::rig::{Rig, assert_mentions, column};

on_each_device!(
    a_file_that_is_replaced_added_or_deleted_shows_at_once,
    so_does_one_rewritten_in_place_with_the_same_footer,
    a_lookup_reads_no_more_than_without_a_cache,
    damage_in_pages_that_only_the_cache_wanted_fails_no_query,
    explain_analyze_shows_the_cache,
);

fn a_file_that_is_replaced_added_or_deleted_shows_at_once(device: Arc<Device>) {
    let rig = rig(Some(1 << 20));
    let (a, b, client) =
        (write_numbers(&rig, "t/a", 2, 1), write_numbers(&rig, "t/b", 3, 2), rig.client(Some(&device)));
    assert_eq!([(); 2].map(|()| hits_and_misses(sum(&client, "t", a + b))), [(0, 5), (5, 0)]);
    let c = write_numbers(&rig, "t/c", 1, 3);
    assert_eq!(hits_and_misses(sum(&client, "t", a + b + c)), (5, 1));
    let b = write_numbers(&rig, "new", 3, 4);
    std::fs::rename(rig.path("new"), rig.path("t/b")).unwrap();
    assert_eq!(hits_and_misses(sum(&client, "t", a + b + c)), (3, 3));
    std::fs::remove_file(rig.path("t/a")).unwrap();
    sum(&client, "t", b + c);
}

fn so_does_one_rewritten_in_place_with_the_same_footer(device: Arc<Device>) {
    let rig = rig(Some(1 << 20));
    let client = rig.client(Some(&device));
    let plain = || pages_of(10).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    for middle in 1..30 {
        rig.write("t", &column("x", Int64Array::from(vec![0, middle, 100])), plain());
        if middle % 10 == 1 {
            let_files_settle();
            assert_eq!([(); 2].map(|()| sum(&client, "t", middle + 100).gpu_cache_hits), [0, 1]);
        }
        sum(&client, "t", middle + 100);
    }
}

/// The write changes the file's times at its start, and the footer at its end.
#[test]
fn a_query_waits_for_a_write_in_progress() {
    let rig = rig(Some(1 << 20));
    let padded = |value: i64| {
        rig.write("t", &column("x", Int64Array::from(vec![value])), pages_of(10));
        let bytes = std::fs::read(rig.path("t")).unwrap();
        let footer_bytes = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
        let (pages, footer) = bytes.split_at(bytes.len() - 8 - footer_bytes as usize);
        [pages, &vec![0; 256 << 20], footer].concat()
    };
    let new = padded(2);
    std::fs::write(rig.path("t"), padded(1)).unwrap();
    let_files_settle();
    let client = rig.client(None);
    let count = || client.query("select count(*) from t where x = 2").0;
    assert_eq!(count(), [["0"]]);

    let file = std::fs::File::options().write(true).open(rig.path("t")).unwrap();
    let modified = || file.metadata().unwrap().modified().unwrap();
    let before = modified();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| assert_eq!(file.write_at(&new, 0).unwrap(), new.len()));
        while modified() == before && !writer.is_finished() {
            std::thread::yield_now();
        }
        assert_eq!(count(), [["1"]]);
    });
}

/// `id` counts 5000 rows, and `x` is the same. Each has 50 uncompressed pages.
fn write_pairs(rig: &Rig) {
    let numbers = || Arc::new(Int64Array::from_iter_values(0..5000)) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("id", numbers()), ("x", numbers())]).unwrap();
    rig.write("t", &batch, pages_of(100).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED));
    let_files_settle();
}

fn a_lookup_reads_no_more_than_without_a_cache(device: Arc<Device>) {
    let rig = rig(Some(1 << 20));
    write_pairs(&rig);
    let client = rig.client(Some(&device));
    let run = |filter: &str| {
        let (rows, stats) = client.query(&format!("select x from t where {filter}"));
        assert_eq!(rows, [["1234"]]);
        (stats.pages_read, stats.gpu_cache_bytes > 0)
    };
    assert_eq!([run("id = 1234"), run("id = 1234")], [(2, false); 2]);
    // No bound can prune this filter, so its column is read whole, and kept.
    assert_eq!(
        [run("id % 5000 = 1234"), run("id % 5000 = 1234"), run("id = 1234")],
        [(51, true), (1, true), (1, true)]
    );
}

fn damage_in_pages_that_only_the_cache_wanted_fails_no_query(device: Arc<Device>) {
    let rig = rig(Some(1 << 20));
    write_pairs(&rig);
    let mut bytes = std::fs::read(rig.path("t")).unwrap();
    let first_page = footer::read(&rig.path("t")).row_group(0).column(1).data_page_offset() as usize;
    bytes[first_page..first_page + 8].fill(0xff);
    std::fs::write(rig.path("t"), bytes).unwrap();
    let_files_settle();
    let client = rig.client(Some(&device));
    let bytes = [(); 2].map(|()| {
        let (rows, stats) = client.query("select sum(x) from t where id >= 100");
        assert_eq!(rows, [[(100..5000).sum::<i64>().to_string()]]);
        stats.bytes_read - stats.metadata_bytes_read
    });
    assert!(bytes[0] > bytes[1] + 50 * 800 + 800, "the first tries to cache both columns: {bytes:?}");
    assert_mentions(client.error("select sum(x) from t"), &["column x", "page 0"]);
}

fn explain_analyze_shows_the_cache(device: Arc<Device>) {
    let rig = rig(Some(1 << 20));
    write_numbers(&rig, "t", 3, 1);
    let client = rig.client(Some(&device));
    let explain = || client.query("explain analyze select sum(x) from t").0.concat().concat();
    assert_mentions(explain(), &["gpu_cache_misses=3", "gpu_cache_bytes=24."]);
    assert_mentions(explain(), &["gpu_cache_hits=3", "gpu_cache_bytes=24."]);
}
