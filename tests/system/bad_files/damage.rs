//! Damaged files give errors that name the place, on both paths.

use std::io::Write;
use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, Chunk, data_page, delta_lengths, deltas, dictionary_page, ints, levels, runs};
use pagescan_tests::files::pages_of;
use pagescan_tests::tables;
use pagescan_worker::ErrorKind;
use parquet::basic::Compression;
use parquet::basic::Encoding::*;
use parquet::column::page::Page;

use crate::rig::{Rig, assert_mentions, request};

on_each_device!(a_bad_page_is_named, zstd_and_gzip_need_no_page_checksum, damaged_zstd_and_gzip_give_no_wrong_values);

/// The values in pages of this many rows, in ZSTD and in gzip. Both codecs add their own checksums.
fn zstd_and_gzip(values: &[i32], rows: usize) -> [(Compression, Vec<(Page, usize)>); 2] {
    let zstd = |plain: &[u8]| {
        let mut frame = zstd::Encoder::new(Vec::new(), 1).unwrap();
        frame.include_checksum(true).and_then(|()| frame.write_all(plain)).and_then(|()| frame.finish()).unwrap()
    };
    let gzip = |plain: &[u8]| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        member.write_all(plain).and_then(|()| member.finish()).unwrap()
    };
    let pages = |compress: &dyn Fn(&[u8]) -> Vec<u8>| {
        let page = |values: &[i32]| (data_page(rows as u32, PLAIN, &[&compress(&ints(values))]), 4 * rows);
        values.chunks(rows).map(page).collect()
    };
    [(Compression::ZSTD(Default::default()), pages(&zstd)), (Compression::GZIP(Default::default()), pages(&gzip))]
}

fn zstd_and_gzip_need_no_page_checksum(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), Vec::from_iter(0..60_000));
    for (codec, pages) in zstd_and_gzip(&values, 5000) {
        let chunk = Chunk::with_checksums(codec, &pages, |at| at % 3 == 1);
        by_hand::write_chunks(&rig.path("t"), "required int32 x;", 60_000, &[chunk]);
        let stats = rig.both_give(&device, &values);
        assert_eq!((stats.pages_read, stats.pages_decoded_gpu, stats.pages_decompressed_host), (12, 12, 0));
    }
}

fn damaged_zstd_and_gzip_give_no_wrong_values(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), Vec::from_iter((0..40).map(|at| at * at * 7919)));
    let (reader, expected) = (rig.reader(Some(&device)), arrow::array::Int32Array::from(values.clone()));
    for (codec, pages) in zstd_and_gzip(&values, 40) {
        for has_checksum in [false, true] {
            let sound = Chunk::with_checksums(codec, &pages, |_| has_checksum);
            for at in sound.stored.len() - pages[0].0.buffer().len()..sound.stored.len() {
                let (mut chunk, file) = (sound.clone(), format!("case-{codec}-{has_checksum}-{at}"));
                chunk.stored[at] ^= 1 << (at % 8);
                by_hand::write_chunks(&rig.path(&file), "required int32 x;", 40, &[chunk]);
                match reader.read(&request(&file, "x", &[0])) {
                    // Some bits of a frame's header mean nothing.
                    Ok(read) => assert!(*read.arrays[0] == expected),
                    Err(error) => {
                        assert_mentions(error, &["page 0", if has_checksum { "checksum" } else { "corrupt" }])
                    }
                }
            }
        }
    }
}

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
    rig.write("whole", &tables::nested(1000), pages_of(100));
    let whole = std::fs::read(rig.path("whole")).unwrap();
    let mut scrambled = whole.clone();
    scrambled[whole.len() - 900..whole.len() - 8].fill(0xff);
    let cases: [(&str, &[u8], &str); 6] = [
        ("cut.parquet", &whole[..whole.len() / 2], "truncated"),
        ("tail.parquet", &whole[whole.len() - 100..], "truncated"),
        ("empty.parquet", &[], "empty"),
        ("text.parquet", b"id,name\n1,a\n2,b\n", "not a Parquet file"),
        ("secret.parquet", b"PARE....\x04\0\0\0PARE", "encrypted"),
        ("scrambled.parquet", &scrambled, "footer cannot be parsed"),
    ];
    let client = rig.client(None);
    for (file, bytes, cause) in cases {
        std::fs::write(rig.path(file), bytes).unwrap();
        assert_mentions(client.error(&format!("select * from '{file}'")), &[&format!("{file}:"), cause]);
    }
    assert_eq!(client.query("select count(*) from whole").0, [["1000"]]);
}
