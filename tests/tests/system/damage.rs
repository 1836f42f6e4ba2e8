//! Damaged files give errors that name the place, on both paths.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, data_page, delta_lengths, deltas, dictionary_page, ints, levels, runs};
use pagescan_tests::data;
use pagescan_tests::files::pages_of;
use pagescan_worker::ErrorKind;
use parquet::basic::Encoding::*;

use crate::rig::{Rig, assert_mentions, request};

on_each_device!(a_bad_page_is_named);

fn a_bad_page_is_named(device: Arc<Device>) {
    let rig = Rig::new();
    let (two, entries) = (levels(&[1, 1]), dictionary_page(2, &ints(&[7, 8])));
    let good = data_page(2, RLE_DICTIONARY, &[&two, &[1], &runs(&[0, 1])]);
    let text = "optional binary x (UTF8)";
    let cases = [
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[2], &runs(&[0, 2])])],
            "page 1",
        ),
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[33], &[4; 9]])],
            "page 1",
        ),
        (
            "optional int32 x",
            vec![entries.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[1], &runs(&[0])]), good.clone()],
            "page 0",
        ),
        ("optional int32 x", vec![entries.clone(), good.clone(), data_page(2, PLAIN, &[&two, &ints(&[1])])], "page 1"),
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, PLAIN, &[&[200, 0, 0, 0, 4, 1], &ints(&[1, 2])])],
            "page 1",
        ),
        ("optional int32 x", vec![dictionary_page(9, &ints(&[7, 8])), good.clone(), good.clone()], "dictionary page"),
        ("optional int32 x", vec![good.clone(), good.clone()], "page 0"),
        (text, vec![data_page(2, PLAIN, &[&two, &[0; 8]]), data_page(2, PLAIN, &[&two, &ints(&[0, 5, 0])])], "page 1"),
        (text, vec![data_page(2, PLAIN, &[&two, &[0; 8]]), data_page(2, PLAIN, &[&two, &ints(&[0, 4, -1])])], "page 1"),
    ];
    let after_nulls = |column, encoding, parts: &[&[u8]]| {
        (column, vec![data_page(2, PLAIN, &[&levels(&[0, 0])]), data_page(2, encoding, parts)], "page 1")
    };
    let (number, fixed) = ("optional int32 x", "optional fixed_len_byte_array(2) x");
    let (lengths, wide) = (deltas(&[1, 5], 128, 4), [128, 1, 4, 2, 0, 0, 65, 0, 0, 0]);
    let more = [
        after_nulls(number, PLAIN, &[&levels(&[1, 2]), &ints(&[1, 2])]),
        after_nulls(number, PLAIN, &[&levels(&[1]), &ints(&[1, 2])]),
        after_nulls(number, BYTE_STREAM_SPLIT, &[&two, &ints(&[1])]),
        after_nulls(number, DELTA_BINARY_PACKED, &[&two, &deltas(&[1], 128, 4)]),
        after_nulls(number, DELTA_BINARY_PACKED, &[&two, &wide, &[0; 300]]),
        after_nulls(number, DELTA_BINARY_PACKED, &[&two, &[128, 1, 0, 2, 0, 0]]),
        after_nulls(text, DELTA_LENGTH_BYTE_ARRAY, &[&two, &[128, 1, 4, 255, 255, 255, 255, 255, 1, 0]]),
        after_nulls(text, DELTA_LENGTH_BYTE_ARRAY, &[&two, &lengths, b"abc"]),
        after_nulls(text, DELTA_LENGTH_BYTE_ARRAY, &[&two, &deltas(&[3, -1], 128, 4), b"abc"]),
        after_nulls(text, DELTA_BYTE_ARRAY, &[&two, &deltas(&[0, 2], 128, 4), &delta_lengths(&[b"a", b"b"])]),
        after_nulls(fixed, DELTA_BYTE_ARRAY, &[&two, &deltas(&[0, 0], 128, 4), &delta_lengths(&[b"abc", b"d"])]),
    ];
    // A list goes on after it was said to be empty, and is said to be empty after it has begun.
    let lists = [[0, 1, 1], [1, 0, 1]].map(|definitions| {
        let second = data_page(3, PLAIN, &[&levels(&[0, 1, 0]), &levels(&definitions), &ints(&[1, 2])]);
        ("repeated int32 x", vec![data_page(2, PLAIN, &[&levels(&[0, 0]), &levels(&[0, 0])]), second], "page 1")
    });
    for (at, (column, pages, place)) in cases.into_iter().chain(more).chain(lists).enumerate() {
        let file = format!("case{at}");
        by_hand::write(&rig.path(&file), column, 4, &pages);
        for device in [None, Some(&device)] {
            let error = rig.reader(device).read(&request(&file, "x", &[0, 1])).expect_err(&file);
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            assert_mentions(error, &[&format!("{file}, column x, row group 0, {place}:")]);
        }
    }
}

#[test]
fn a_file_that_is_not_whole_parquet_is_named() {
    let rig = Rig::new();
    rig.write("whole", &data::nested(1000), pages_of(100));
    let whole = std::fs::read(rig.path("whole")).unwrap();
    let mut scrambled = whole.clone();
    scrambled[whole.len() - 900..whole.len() - 8].fill(0xff);
    let cases: [(&str, &[u8], &str); 6] = [
        ("cut.parquet", &whole[..whole.len() / 2], "truncated"),
        ("tail.parquet", &whole[whole.len() - 100..], "truncated"),
        ("empty.parquet", &[], "empty"),
        ("text.parquet", b"id,name\n1,a\n2,b\n", "not a Parquet file"),
        ("secret.parquet", b"PARE........PARE", "encrypted"),
        ("scrambled.parquet", &scrambled, "footer cannot be parsed"),
    ];
    let engine = rig.engine(None);
    for (file, bytes, cause) in cases {
        std::fs::write(rig.path(file), bytes).unwrap();
        assert_mentions(engine.error(&format!("select * from '{file}'")), &[&format!("{file}:"), cause]);
    }
    assert_eq!(engine.query("select count(*) from whole").0, [["1000"]]);
}
