//! Ways in which footers and indexes have misled readers about where pages and rows are.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, data_page, ints, levels};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_tests::{footer, tables};
use pagescan_worker::internal::{ChunkReport, inspect};
use parquet::basic::Encoding::PLAIN;

use crate::rig::{Rig, Truth, column, request};

on_each_device!(any_rows_of_pages_that_split_them_can_be_read, an_offset_index_over_split_rows_is_distrusted);

fn first_chunk(rig: &Rig) -> ChunkReport {
    let mut file = inspect(&Default::default(), rig.path("t").to_str().unwrap(), None, None).unwrap();
    file.row_groups.remove(0).columns.remove(0)
}

fn two_columns() -> RecordBatch {
    let numbers = |step| Arc::new(Int32Array::from_iter_values((0..600).map(|row| row * step))) as ArrayRef;
    RecordBatch::try_from_iter([("x", numbers(1)), ("y", numbers(3))]).unwrap()
}

#[test]
fn a_dictionary_is_found_without_its_offset() {
    let (rig, batch) = (Rig::new(), two_columns());
    let groups = || pages_of(100).set_max_row_group_row_count(Some(300));
    for (indexed, stated, at_dictionary) in
        [(true, None, true), (false, Some(0), true), (true, Some(0), false), (false, None, false)]
    {
        rig.write("t", &batch, if indexed { groups() } else { without_index(groups()) });
        footer::rewrite(&rig.path("t"), &[], |_, old, chunk| {
            let first = if at_dictionary { old.dictionary_page_offset().unwrap() } else { old.data_page_offset() };
            chunk.set_dictionary_page_offset(stated).set_data_page_offset(first)
        });
        // The bounds of every page of the second row group admit one of these `y`, so only its dictionary can rule it out.
        rig.reads(&batch, &[("x in (5, 250, 450, 599)", 2), ("y in (1000, 1300, 1600)", 0)]);
    }
}

#[test]
fn sizes_may_leave_headers_out() {
    let (rig, batch) = (Rig::new(), two_columns().project(&[0]).unwrap());
    for (page_rows, in_index) in [(100, false), (100, true), (600, true)] {
        rig.write("t", &batch, pages_of(page_rows).set_dictionary_enabled(false));
        let chunk = first_chunk(&rig);
        if in_index {
            let pages: Vec<_> = chunk
                .pages
                .iter()
                .map(|page| [page.bytes.offset, page.bytes.length - 19, page.first_row.unwrap()])
                .collect();
            footer::set_offset_index(&rig.path("t"), &footer::offset_index(&pages));
        }
        footer::rewrite(&rig.path("t"), &[], |_, old, chunk| {
            chunk.set_total_compressed_size(old.compressed_size() - 19)
        });
        rig.reads(&batch, &[("x in (5, 250, 450, 599)", 1)]);
    }
}

/// Rows 1 and 3 each run over several pages, and the second page starts no row.
fn split_list(rig: &Rig) -> Vec<&'static str> {
    let page = |starts: &[u8], values: &[i32]| {
        data_page(starts.len() as u32, PLAIN, &[&levels(starts), &levels(&vec![1; starts.len()]), &ints(values)])
    };
    let pages = [
        page(&[0, 0, 1], &[1, 2, 3]),
        page(&[1, 1], &[4, 5]),
        page(&[1, 0, 0], &[6, 7, 8]),
        page(&[1, 0], &[9, 10]),
        page(&[0], &[11]),
    ];
    by_hand::write(&rig.path("t"), "repeated int32 x", 6, &pages);
    // A file is cached only once it is older than the clock's tick.
    std::thread::sleep(std::time::Duration::from_millis(50));
    vec!["[1]", "[2, 3, 4, 5, 6]", "[7]", "[8, 9]", "[10]", "[11]"]
}

#[test]
fn list_pages_that_split_rows_are_numbered_once_and_then_skipped() {
    let rig = Rig::new();
    let (expected, client) = (split_list(&rig), rig.client(None));
    for (limit, pages) in [(1, 5), (1, 1), (2, 3), (3, 3), (4, 4), (6, 5)] {
        let (rows, stats) = client.query(&format!("select * from t limit {limit}"));
        assert_eq!(
            (rows.concat(), stats.pages_read),
            (expected[..limit].iter().map(|row| row.to_string()).collect(), pages)
        );
    }
}

fn any_rows_of_pages_that_split_them_can_be_read(device: Arc<Device>) {
    // One column for the filter, and one list whose pages hold seven values each, wherever its rows end.
    let (rig, lengths) = (Rig::new(), [1, 20, 3, 1, 1, 9, 2, 30, 1, 4, 1, 1, 15]);
    let starts: Vec<u8> = lengths.iter().flat_map(|&length| (0..length).map(|at| u8::from(at > 0))).collect();
    let values: Vec<i32> = (0..starts.len() as i32).collect();
    let page = |(starts, values): (&[u8], &[i32])| {
        data_page(starts.len() as u32, PLAIN, &[&levels(starts), &levels(&vec![1; starts.len()]), &ints(values)])
    };
    let ids = vec![data_page(13, PLAIN, &[&ints(&Vec::from_iter(0..13))])];
    by_hand::write_columns(
        &rig.path("t"),
        13,
        &[("required int32 id", ids), ("repeated int32 x", starts.chunks(7).zip(values.chunks(7)).map(page).collect())],
    );
    std::thread::sleep(std::time::Duration::from_millis(50));
    for client in [rig.client(None), rig.client(Some(&device))] {
        let all = client.query("select x from t").0;
        assert_eq!(all[2], ["[21, 22, 23]"]);
        client.query("select x from t where id = 0");
        for (first, second) in (0..13).flat_map(|first| (first + 1..13).map(move |second| (first, second))) {
            let (rows, stats) = client.query(&format!("select x from t where id in ({first}, {second})"));
            assert!(
                rows == [all[first].clone(), all[second].clone()] && stats.pages_skipped_by_filter > 0,
                "{first} and {second}: {rows:?}"
            );
        }
    }
}

fn an_offset_index_over_split_rows_is_distrusted(device: Arc<Device>) {
    let rig = Rig::new();
    let expected = split_list(&rig);
    let chunk = first_chunk(&rig);
    let pages: Vec<_> = chunk
        .pages
        .iter()
        .zip([0, 2, 2, 4, 5])
        .map(|(page, row)| [page.bytes.offset, page.bytes.length, row])
        .collect();
    footer::set_offset_index(&rig.path("t"), &footer::offset_index(&pages));
    for device in [None, Some(&device)] {
        assert_eq!(rig.client(device).query("select * from t").0.concat(), expected);
    }
}

#[test]
fn rows_are_counted_by_row_group_and_a_row_group_may_be_empty() {
    let (rig, batch) = (Rig::new(), two_columns().project(&[0]).unwrap().slice(0, 50));
    rig.write("t/a", &batch, pages_of(10).set_max_row_group_row_count(Some(30)));
    by_hand::write(&rig.path("t/b"), "required int32 x", 0, &[]);
    // In the footer, the file's row count is followed by the list of its two row groups.
    let mut bytes = std::fs::read(rig.path("t/a")).unwrap();
    let at = bytes.windows(4).rposition(|window| window == [0x16, 100, 0x19, 0x2c]).unwrap();
    bytes[at + 1] = 0;
    std::fs::write(rig.path("t/a"), bytes).unwrap();
    assert_eq!(footer::read(&rig.path("t/a")).file_metadata().num_rows(), 0);
    rig.reads(&batch, &[("true", 2), ("x > 40", 1)]);
    assert_eq!(rig.client(None).query("select count(*) from t").0, [["50"]]);
}

#[test]
fn a_chunk_may_have_more_pages_than_sixteen_bits_count() {
    let (rig, batch) = (Rig::new(), column("x", Int32Array::from_iter_values(0..66_000)));
    let plain = || pages_of(1).set_dictionary_enabled(false);
    for properties in [plain(), without_index(plain())] {
        rig.write("t", &batch, properties);
        let pages = rig.reader(None).read(&request("t", "x", &[65_999])).unwrap();
        assert_eq!(&pages.arrays[0], &batch["x"].slice(65_999, 1));
        rig.reads(&batch, &[("x in (32767, 32768, 65535, 65536)", 1)]);
    }
}

#[test]
fn starting_within_a_page_counts_the_nulls_before() {
    let (rig, batch) = (Rig::new(), tables::every_type(5000, 30));
    let ragged = pages_of(5000)
        .set_write_batch_size(10)
        .set_dictionary_enabled(false)
        .set_column_data_page_size_limit("id".into(), 800);
    rig.write("t", &batch, ragged);
    let stats = rig
        .client(None)
        .agrees(&Truth::of(&[("t", &batch)]), "select i64, text, flag from t where id in (1, 2222, 2223, 4999)");
    assert_eq!(stats.pages_read, 3 + 3);
}
