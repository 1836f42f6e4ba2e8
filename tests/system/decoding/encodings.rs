//! Encodings, codecs and types, and the ways in which their decoders have gone wrong elsewhere.

use std::io::Write;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalDayTime};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, *};
use pagescan_tests::files::pages_of;
use pagescan_tests::{footer, random, tables};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::basic::Encoding::{self, *};
use parquet::column::page::Page;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter};
use parquet::file::properties::WriterVersion;
use rand::prelude::*;

use crate::rig::{Rig, Truth, assert_mentions};

on_each_device!(
    every_type_in_every_encoding,
    pages_of_nulls_may_hold_nothing_else,
    codes_of_no_bits_and_a_chunk_that_changes_encoding,
    mini_blocks_of_any_size,
    deltas_of_33_bits_in_an_int32_column,
    prefixes_reach_back_over_many_values,
    prefixed_values_may_have_any_mix_of_lengths,
    booleans_come_in_runs_of_any_length,
    v2_levels_are_not_compressed,
    one_page_may_have_several_frames,
    each_column_has_its_own_codec,
    the_oldest_levels_are_packed_from_the_top_bit,
    types_that_the_host_converts,
    sparks_int96_timestamps_may_have_any_year,
);

fn every_type_in_every_encoding(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(5000, 40));
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t1", &batch), ("t2", &batch)]));
    for (choice, version) in [(1, WriterVersion::PARQUET_1_0), (2, WriterVersion::PARQUET_2_0)] {
        let mut properties = pages_of(2700).set_dictionary_enabled(false).set_writer_version(version);
        for leaf in ArrowSchemaConverter::new().convert(&batch.schema()).unwrap().columns() {
            let encodings = random::encodings_of(leaf.physical_type());
            properties =
                properties.set_column_encoding(leaf.path().clone(), encodings[choice.min(encodings.len() - 1)]);
        }
        rig.write(&format!("t{choice}"), &batch, properties);
        for filter in ["true", "id > 1500 and (text < 'b' or fixed is null or dec30 > 0) and i32 <> 1"] {
            let sql = format!("select * from t{choice} where {filter}");
            assert_eq!(client.agrees(&truth, &sql).pages_decoded_cpu, 0, "{sql}");
            rig.client(None).agrees(&truth, &sql);
        }
    }
}

fn pages_of_nulls_may_hold_nothing_else(device: Arc<Device>) {
    let (rig, no_deltas) = (Rig::new(), deltas(&[], 128, 4));
    let cases: [(&str, &[Encoding]); 4] = [
        ("int32", &[PLAIN, RLE_DICTIONARY, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT]),
        ("binary", &[PLAIN, RLE_DICTIONARY, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY]),
        ("fixed_len_byte_array(3)", &[PLAIN, RLE_DICTIONARY, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT]),
        ("boolean", &[PLAIN, RLE]),
    ];
    for (physical, encodings) in cases {
        let mut pages = Vec::from_iter(encodings.contains(&RLE_DICTIONARY).then(|| dictionary_page(0, &[])));
        for &encoding in encodings {
            let headers = match encoding {
                DELTA_BINARY_PACKED | DELTA_LENGTH_BYTE_ARRAY => no_deltas.clone(),
                DELTA_BYTE_ARRAY => no_deltas.repeat(2),
                _ => Vec::new(),
            };
            pages.extend([data_page(2, encoding, &[&levels(&[0, 0])]), data_page_v2(&[0], encoding, &headers, false)]);
        }
        by_hand::write(&rig.path("t"), &format!("optional {physical} x"), 3 * encodings.len() as u64, &pages);
        rig.both_give(&device, &vec!["NULL"; 3 * encodings.len()]);
    }
}

fn codes_of_no_bits_and_a_chunk_that_changes_encoding(device: Arc<Device>) {
    let rig = Rig::new();
    let pages = [
        dictionary_page(1, &ints(&[7])),
        data_page(2, RLE_DICTIONARY, &[&[0, 4]]),
        data_page(2, RLE_DICTIONARY, &[&[0]]),
        data_page(1, PLAIN, &[&ints(&[8])]),
        data_page(3, DELTA_BINARY_PACKED, &[&deltas(&[9, 10, 11], 128, 4)]),
        data_page(2, BYTE_STREAM_SPLIT, &[&[12, 0, 0, 1, 0, 0, 0, 0]]),
    ];
    by_hand::write(&rig.path("t"), "required int32 x", 10, &pages);
    rig.both_give(&device, &[7, 7, 7, 7, 8, 9, 10, 11, 12, 256]);
}

fn mini_blocks_of_any_size(device: Arc<Device>) {
    let rig = Rig::new();
    let values: Vec<i64> = (0..2601_i64).map(|at| at.wrapping_mul(0x2545_f491_4f6c_dd1d) >> (at / 40 % 64)).collect();
    for (block, minis) in [(128, 4), (128, 1), (384, 4), (2048, 8), (4096, 2)] {
        let page = data_page(2601, DELTA_BINARY_PACKED, &[&deltas(&values, block, minis)]);
        by_hand::write(&rig.path("t"), "required int64 x", 2601, &[page]);
        rig.both_give(&device, &values);
    }
}

fn deltas_of_33_bits_in_an_int32_column(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), [i32::MIN, i32::MAX, i32::MIN, 0, i32::MAX].map(i64::from));
    let page = data_page(5, DELTA_BINARY_PACKED, &[&levels(&[1; 5]), &deltas(&values, 2048, 8)]);
    by_hand::write(&rig.path("t"), "optional int32 x", 5, &[page]);
    rig.both_give(&device, &values);
}

fn prefixes_reach_back_over_many_values(device: Arc<Device>) {
    let rig = Rig::new();
    let value =
        |at: usize| format!("{}{:04}{}", "é".repeat(if at < 2500 { 40 } else { 300 }), at / 7, &"xyz"[..at % 4]);
    let values: Vec<String> = (0..2700).map(|at| if at % 1100 == 1099 { String::new() } else { value(at) }).collect();
    let page =
        data_page(2700, DELTA_BYTE_ARRAY, &[&delta_prefixes(&Vec::from_iter(values.iter().map(String::as_bytes)))]);
    by_hand::write(&rig.path("t"), "required binary x (UTF8)", 2700, &[page]);
    rig.both_give(&device, &values);
}

fn prefixed_values_may_have_any_mix_of_lengths(device: Arc<Device>) {
    let (rig, mut random) = (Rig::new(), StdRng::seed_from_u64(3));
    let rarely_long = [[2; 300].as_slice(), &[9000]].concat();
    let (mut values, mut value) = (Vec::new(), String::new());
    for lengths in [&[0, 1, 31, 32, 33][..], &[64, 65, 100], &[0], &rarely_long, &[130, 200], &[300, 700]] {
        for _ in 0..1100 {
            let length = *lengths.choose(&mut random).unwrap();
            value.truncate(length - random.random_range(0..=length) / [1, 9, 1000].choose(&mut random).unwrap());
            value.extend((value.len()..length).map(|_| random.random_range('a'..='z')));
            values.push(value.clone());
        }
    }
    let page =
        data_page(6600, DELTA_BYTE_ARRAY, &[&delta_prefixes(&Vec::from_iter(values.iter().map(String::as_bytes)))]);
    by_hand::write(&rig.path("t"), "required binary x (UTF8)", 6600, &[page]);
    rig.both_give(&device, &values);
}

fn booleans_come_in_runs_of_any_length(device: Arc<Device>) {
    let (rig, mut random) = (Rig::new(), StdRng::seed_from_u64(4));
    let (mut values, mut stream) = (Vec::new(), Vec::new());
    for (runs, longest) in [(1500, 1), (300, 40), (4, 12_000), (200, 3)] {
        for _ in 0..runs {
            let length: u64 = random.random_range(1..=longest);
            if random.random_ratio(1, 4) {
                let bits = Vec::from_iter((0..length.div_ceil(8) * 8).map(|_| random.random_range(0..2)));
                stream.extend([footer::varint(length.div_ceil(8) << 1 | 1), packed(&bits, 1)].concat());
                values.extend(bits.iter().map(|&bit| bit == 1));
            } else {
                let value: bool = random.random();
                stream.extend([footer::varint(length << 1), vec![value.into()]].concat());
                values.extend(vec![value; length as usize]);
            }
        }
    }
    let write = |rows: usize| {
        let page = data_page(rows as u32, RLE, &[&ints(&[stream.len() as i32]), &stream]);
        by_hand::write(&rig.path("t"), "required boolean x", rows as u64, &[page]);
    };
    write(values.len());
    rig.both_give(&device, &values);
    write(values.len() + 1);
    assert_mentions(rig.client(Some(&device)).error("select * from t"), &["page 0:", "fewer values"]);
}

fn v2_levels_are_not_compressed(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), [5_i64, -6].map(i64::to_le_bytes).concat());
    let snappy = |bytes: &[u8]| snap::raw::Encoder::new().compress_vec(bytes).unwrap();
    let pages = [
        (data_page_v2(&[1, 0, 1], PLAIN, &snappy(&values), true), 22),
        (data_page_v2(&[1, 1, 0], PLAIN, &values, false), 22),
        (data_page_v2(&[0], PLAIN, &[], true), 2),
        (data_page_v2(&[0], PLAIN, &snappy(&[]), true), 2),
    ];
    write_chunks(&rig.path("t"), "optional int64 x;", 8, &[Chunk::compressed(Compression::SNAPPY, &pages)]);
    rig.both_give(&device, &["5", "NULL", "-6", "5", "-6", "NULL", "NULL", "NULL"]);
}

fn one_page_may_have_several_frames(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), Vec::from_iter((0..3000).map(|at| at % 70)));
    let plain = ints(&values);
    let gzip = |part: &[u8]| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        member.write_all(part).and_then(|()| member.finish()).unwrap()
    };
    let hadoop = |part: &[u8]| {
        let block = lz4_flex::compress(part);
        [[part.len(), block.len()].map(|size| (size as u32).to_be_bytes()).concat(), block].concat()
    };
    let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
    frame.write_all(&plain).unwrap();
    let in_parts = |compress: &dyn Fn(&[u8]) -> Vec<u8>| plain.chunks(5001).flat_map(compress).collect::<Vec<u8>>();
    let cases = [
        (Compression::LZ4, in_parts(&hadoop), 0),
        (Compression::LZ4, lz4_flex::compress(&plain), 0),
        (Compression::LZ4, frame.finish().unwrap(), 1),
        (Compression::GZIP(Default::default()), in_parts(&gzip), 0),
        (Compression::ZSTD(Default::default()), in_parts(&|part| zstd::bulk::compress(part, 1).unwrap()), 0),
    ];
    for (codec, stored, by_host) in cases {
        let chunk = Chunk::with_checksums(codec, &[(data_page(3000, PLAIN, &[&stored]), plain.len())], |_| true);
        write_chunks(&rig.path("t"), "required int32 x;", 3000, &[chunk]);
        assert_eq!(rig.both_give(&device, &values).pages_decompressed_host, by_host, "{codec}");
    }
}

fn each_column_has_its_own_codec(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(3000, 41).project(&[0, 3, 5, 12, 16, 19, 22]).unwrap());
    let mut properties = pages_of(3000).set_dictionary_enabled(false);
    for (field, codec) in batch.schema().fields().iter().zip(random::every_codec()) {
        properties = properties.set_column_compression(field.name().as_str().into(), codec);
    }
    rig.write("t", &batch, properties);
    let truth = Truth::of(&[("t", &batch)]);
    rig.client(None).agrees(&truth, "select * from t");
    let stats = rig.client(Some(&device)).agrees(&truth, "select * from t");
    assert_eq!((stats.pages_decoded_gpu, stats.pages_decoded_cpu, stats.pages_decompressed_host), (7, 0, 1));
}

fn the_oldest_levels_are_packed_from_the_top_bit(device: Arc<Device>) {
    let rig = Rig::new();
    // Repetitions 0 1 0 0 0 1, and definitions 2 2 0 1 2 2.
    let body = [&[0b0100_0100, 0b1010_0001, 0b1010_0000], ints(&[1, 2, 3, 4]).as_slice()].concat();
    #[expect(deprecated)]
    let (def_level_encoding, rep_level_encoding) = (BIT_PACKED, BIT_PACKED);
    let page = Page::DataPage {
        buf: body.into(),
        num_values: 6,
        encoding: PLAIN,
        def_level_encoding,
        rep_level_encoding,
        statistics: None,
    };
    write_chunks(&rig.path("t"), "optional group x (LIST) { repeated int32 element; }", 4, &[Chunk::of(&[page])]);
    rig.both_give(&device, &["[1, 2]", "NULL", "[]", "[3, 4]"]);
}

fn types_that_the_host_converts(device: Arc<Device>) {
    let rig = Rig::new();
    let numbers = Int32Array::from(vec![Some(-1), None, Some(70_000)]);
    let to = |data_type| cast(&numbers, &data_type).unwrap();
    let columns: [(&str, ArrayRef); 7] = [
        ("wide", to(DataType::Decimal256(60, 45))),
        ("narrow", to(DataType::Decimal256(9, 2))),
        ("day", cast(&to(DataType::Date32), &DataType::Date64).unwrap()),
        ("months", Arc::new(IntervalYearMonthArray::from(vec![Some(14), None, Some(-1)]))),
        ("days", Arc::new(IntervalDayTimeArray::from(vec![None, Some(IntervalDayTime::new(3, 2)), None]))),
        ("nothing", Arc::new(NullArray::new(3))),
        ("coded", to(DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Int64)))),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap();
    for properties in [pages_of(2), pages_of(2).set_dictionary_enabled(false).set_coerce_types(true)] {
        rig.write("t", &batch, properties);
        assert_eq!(
            rig.client(Some(&device)).agrees(&Truth::of(&[("t", &batch)]), "select * from t").pages_decoded_cpu,
            0
        );
    }
    by_hand::write(
        &rig.path("t"),
        "required fixed_len_byte_array(16) x (UUID)",
        1,
        &[data_page(1, PLAIN, &[&[0xa1; 16]])],
    );
    rig.both_give(&device, &["a1".repeat(16)]);
}

fn sparks_int96_timestamps_may_have_any_year(device: Arc<Device>) {
    let rig = Rig::new();
    let int96 = |day: i32, nanoseconds: i64| [nanoseconds.to_le_bytes().as_slice(), &day.to_le_bytes()].concat();
    let page = data_page(2, PLAIN, &[&int96(1_721_426, 0), &int96(5_373_484, 86_399_999_999_000)]);
    by_hand::write(&rig.path("t"), "required int96 x", 2, &[page]);
    let old = footer::read(&rig.path("t"));
    let mark = KeyValue::new("org.apache.spark.sql.parquet.row.metadata".to_owned(), "{}".to_owned());
    let marked = FileMetaData::new(1, 2, None, Some(vec![mark]), old.file_metadata().schema_descr_ptr(), None);
    let file = std::fs::File::options().append(true).open(rig.path("t")).unwrap();
    ParquetMetaDataWriter::new(file, &ParquetMetaData::new(marked, old.row_groups().to_vec())).finish().unwrap();
    rig.both_give(&device, &["0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"]);
}
