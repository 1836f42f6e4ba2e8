//! Pages that blocks share, and chunks that do not fit in memory or in one array.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float32Array, Int64Array, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use futures::TryStreamExt;
use pagescan_kernels::{Device, on_each_device, testing};
use pagescan_protocol::api::WorkerApi;
use pagescan_tests::by_hand::{self, data_page, deltas, dictionary_page, ints, levels, runs};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_tests::tables;
use parquet::basic::{Compression, Encoding};

use crate::rig::{RUNTIME, Rig, Truth, assert_mentions, scan_request};

on_each_device!(
    blocks_share_a_large_page,
    blocks_share_a_large_page_of_deltas,
    shared_deltas_may_have_any_blocks,
    damage_in_a_shared_page_of_deltas_is_named,
    a_large_list_without_an_index_is_numbered_in_pieces
);

fn blocks_share_a_large_page(device: Arc<Device>) {
    let (mut rig, flat) = (Rig::new(), tables::every_type(100_000, 60));
    rig.memory.piece_bytes = 1 << 20;
    let columns = ["id", "flag", "i64", "f32", "text", "word_r"].map(|name| (name, flat[name].clone()));
    let batch =
        RecordBatch::try_from_iter(columns.into_iter().chain([("list", tables::nested(100_000)["list"].clone())]))
            .unwrap();
    let properties = pages_of(100_000)
        .set_data_page_size_limit(1 << 30)
        .set_dictionary_enabled(false)
        .set_column_dictionary_enabled("word_r".into(), true)
        .set_column_encoding("flag".into(), Encoding::RLE)
        .set_column_encoding("f32".into(), Encoding::BYTE_STREAM_SPLIT);
    rig.write("t", &batch, properties);
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    for sql in ["select * from t where id % 11 = 1", "select * from t limit 3"] {
        let stats = client.agrees(&truth, sql);
        assert_eq!((stats.pages_decoded_gpu, stats.pages_decoded_cpu), (7, 0), "{sql}");
    }
}

fn blocks_share_a_large_page_of_deltas(device: Arc<Device>) {
    let (mut rig, flat) = (Rig::new(), tables::every_type(100_000, 61));
    rig.memory.piece_bytes = 1 << 20;
    // Later shares of this column start at the end of its values.
    let early: ArrayRef = Arc::new(Int64Array::from_iter((0..100_000).map(|at| (at < 8192).then_some(at * at))));
    let columns = ["id", "i32", "i64", "text"].map(|name| (name, flat[name].clone()));
    let batch = RecordBatch::try_from_iter(columns.into_iter().chain([("early", early)])).unwrap();
    let properties = pages_of(100_000)
        .set_data_page_size_limit(1 << 30)
        .set_dictionary_enabled(false)
        .set_write_batch_size(1000)
        .set_encoding(Encoding::DELTA_BINARY_PACKED)
        .set_column_encoding("text".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY)
        .set_column_encoding("id".into(), Encoding::PLAIN)
        .set_column_data_page_size_limit("id".into(), 8000);
    rig.write("t", &batch, properties);
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    for filter in ["id % 11 = 1", "id > 99000", "id in (5, 70000)"] {
        assert_eq!(client.agrees(&truth, &format!("select * from t where {filter}")).pages_decoded_cpu, 0, "{filter}");
    }
}

fn shared_deltas_may_have_any_blocks(device: Arc<Device>) {
    let rig = Rig::new();
    let values = Vec::from_iter((0..70_001_i64).map(|at| at.wrapping_mul(0x2545_f491_4f6c_dd1d) >> (at / 400 % 64)));
    for (block, minis) in [(384, 4), (2048, 8), (1 << 15, 1), (1 << 17, 4096)] {
        let page = data_page(70_001, Encoding::DELTA_BINARY_PACKED, &[&deltas(&values, block, minis)]);
        by_hand::write(&rig.path("t"), "required int64 x", 70_001, &[page]);
        rig.both_give(&device, &values);
    }
}

fn damage_in_a_shared_page_of_deltas_is_named(device: Arc<Device>) {
    let (rig, lengths) = (Rig::new(), Vec::from_iter((0..70_000).map(|at| at % 3)));
    let (whole, text) = (deltas(&lengths, 128, 4), vec![b'a'; 70_000]);
    let with_second = |length: i64| deltas(&[&[0, length], &lengths[2..]].concat(), 128, 4);
    let cases = [
        ("int32", Encoding::DELTA_BINARY_PACKED, whole[..whole.len() / 3].to_vec()),
        ("int32", Encoding::DELTA_BINARY_PACKED, deltas(&lengths[..69_999], 128, 4)),
        ("int32", Encoding::DELTA_BINARY_PACKED, Vec::new()),
        ("binary", Encoding::DELTA_LENGTH_BYTE_ARRAY, whole[..whole.len() / 3].to_vec()),
        ("binary", Encoding::DELTA_LENGTH_BYTE_ARRAY, [&whole, &text[..20_000]].concat()),
        ("binary", Encoding::DELTA_LENGTH_BYTE_ARRAY, [with_second(-1), text.clone()].concat()),
        ("binary", Encoding::DELTA_LENGTH_BYTE_ARRAY, [with_second(1 << 30), text.clone()].concat()),
    ];
    for (physical, encoding, bytes) in cases {
        let page = data_page(70_000, encoding, &[&bytes]);
        by_hand::write(&rig.path("t"), &format!("required {physical} x"), 70_000, &[page]);
        assert_mentions(rig.client(Some(&device)).error("select * from t"), &["column x, row group 0, page 0:"]);
    }

    // For the last page's last rows, no block meets the bad length but by skipping it.
    let worker = rig.worker(Some(&device), None);
    let request = scan_request(&worker, Field::new("x", DataType::BinaryView, false), 69_000..70_000);
    let events = RUNTIME.block_on(worker.scan(request).try_collect::<Vec<_>>());
    assert_mentions(events.unwrap_err(), &["column x, row group 0, page 0:"]);
}

fn a_large_list_without_an_index_is_numbered_in_pieces(device: Arc<Device>) {
    let (mut rig, rows, width) = (Rig::new(), 17_000, 1024);
    (rig.settings.max_read, rig.memory.piece_bytes) = (1 << 20, 1 << 20);
    let values = Arc::new(Float32Array::from_iter_values((0..rows * width).map(|at| (at % 9973) as f32)));
    let item = Arc::new(Field::new_list_field(DataType::Float32, false));
    let embeddings = ListArray::new(item, OffsetBuffer::from_repeated_length(width, rows), values, None);
    let columns: [(&str, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))), ("x", Arc::new(embeddings))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties =
        without_index(pages_of(100)).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    rig.write("t", &batch, properties);
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    let stats = client.agrees(&truth, "select x from t where id in (5, 16999)");
    assert_eq!((stats.pages_decoded_gpu, stats.pages_decoded_cpu), (170 + 2, 0));
    assert_eq!(rig.client(None).agrees(&truth, "select x from t limit 150").pages_read, 2);
}

/// One entry of a megabyte, 2100 times.
fn text_past_two_gibibytes(device: Option<&Arc<Device>>) {
    let mut rig = Rig::new();
    (rig.settings.max_read, rig.memory.piece_bytes) = (4 << 20, 4 << 20);
    let entries = dictionary_page(1, &[ints(&[1 << 20]), vec![b'a'; 1 << 20]].concat());
    let (starts, present, codes) = (levels(&[0; 2100]), levels(&[1; 2100]), [vec![1], runs(&[0; 2100])].concat());
    for (column, parts) in [("optional", &[&present[..], &codes][..]), ("repeated", &[&starts, &present, &codes])] {
        let pages = [entries.clone(), data_page(2100, Encoding::RLE_DICTIONARY, parts)];
        by_hand::write(&rig.path("t"), &format!("{column} binary x"), 2100, &pages);
        let (batches, stats) = rig.client(device).try_batches("select * from t").unwrap();
        let lengths = batches.iter().flat_map(|batch| {
            (0..batch.num_rows()).map(|row| match batch.column(0).as_list_opt::<i32>() {
                Some(lists) => lists.value(row).as_binary::<i32>().value(0).len(),
                None => batch.column(0).as_binary_view().value(row).len(),
            })
        });
        assert_eq!((lengths.sum::<usize>(), stats.pages_decoded_cpu == 0), (2100 << 20, device.is_some()), "{column}");
    }
}

#[test]
fn text_past_two_gibibytes_on_the_cpu() {
    text_past_two_gibibytes(None);
}

#[test]
#[ignore = "needs a GPU"]
fn text_past_two_gibibytes_on_a_gpu() {
    text_past_two_gibibytes(Some(&testing::gpu()));
}
