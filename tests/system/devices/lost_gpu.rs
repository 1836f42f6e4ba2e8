//! A GPU fails, hangs or lacks a kernel in the middle of a query.

use std::time::Duration;

use pagescan_kernels::emulator::{Failure, Options};
use pagescan_kernels::testing;
use pagescan_tests::files::pages_of;
use pagescan_tests::tables;
use pagescan_worker::ErrorKind;
use parquet::basic::Compression;

use crate::rig::{RUNTIME, Rig, Truth, assert_mentions, request};

#[test]
fn the_cpu_finishes_the_query_and_takes_the_next() {
    let (mut rig, batch) = (Rig::new(), tables::every_type(6000, 70));
    (rig.memory.device_bytes, rig.hang_timeout) = (300_000, Duration::from_secs(2));
    rig.write("t", &batch, pages_of(500).set_max_row_group_row_count(Some(1000)));
    let truth = Truth::of(&[("t", &batch)]);
    // The first launches belong to a probe of a dictionary, which other tasks may be waiting for.
    for failure in [(Failure::StickyError, 0), (Failure::StickyError, 40), (Failure::Hang, 0), (Failure::Hang, 40)] {
        let device = testing::emulated_with(Options { failure: Some(failure), ..Options::default() });
        let client = rig.client(Some(&device));
        let is_lost = || RUNTIME.block_on(client.0.workers()).unwrap().remove(0).health.unwrap().gpus[0].lost;
        assert!(!is_lost());
        let stats = client.agrees(&truth, "select id, text from t where word_r = 'zebra'");
        assert_eq!(Vec::from_iter(stats.cpu_reasons.keys()), ["the GPU has failed"], "{failure:?}");
        let stats = client.agrees(&truth, "select sum(id) from t");
        assert_eq!((stats.pages_decoded_gpu, stats.cpu_reasons["the GPU has failed"]), (0, 12), "{failure:?}");
        assert!(is_lost());
    }
}

#[test]
fn a_result_for_the_device_is_refused() {
    let mut rig = Rig::new();
    rig.hang_timeout = Duration::from_secs(1);
    rig.write("t", &tables::nested(100), pages_of(100));
    for failure in [Failure::StickyError, Failure::Hang] {
        let reader =
            rig.reader(Some(&testing::emulated_with(Options { failure: Some((failure, 0)), ..Options::default() })));
        let refusal = reader.read_to_device(&request("t", "id", &[0])).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Device);
        assert_mentions(refusal, &["the GPU has failed"]);
        assert_eq!(reader.read(&request("t", "id", &[0])).unwrap().stats.pages_decoded_cpu, 1);
    }
}

#[test]
fn the_cpu_finishes_an_index() {
    let mut rig = Rig::new();
    rig.hang_timeout = Duration::from_secs(1);
    rig.write("t", &tables::nested(1000), pages_of(100));
    rig.client(None).query("create index on t (id)");
    let (place, expected) = (rig.path(".pagescan/t.index"), std::fs::read(rig.path(".pagescan/t.index")).unwrap());
    for failure in [Failure::StickyError, Failure::Hang] {
        std::fs::remove_file(&place).unwrap();
        let device = testing::emulated_with(Options { failure: Some((failure, 2)), ..Options::default() });
        let stats = rig.client(Some(&device)).query("create index on t (id)").1;
        assert!(stats.cpu_reasons.contains_key("the GPU has failed") && std::fs::read(&place).unwrap() == expected);
    }
}

#[test]
fn a_rare_kernel_that_does_not_load_leaves_only_its_pages_to_the_cpu() {
    let (rig, batch) = (Rig::new(), tables::every_type(1000, 71));
    rig.write("common", &batch, pages_of(100));
    rig.write("rare", &batch, pages_of(100).set_compression(Compression::LZ4_RAW));
    let truth = Truth::of(&[("common", &batch), ("rare", &batch)]);
    let device = testing::emulated_with(Options { missing: Some("decompress_lz4"), ..Options::default() });
    let client = rig.client(Some(&device));
    let stats = client.agrees(&truth, "select sum(id) from rare");
    assert_mentions(format!("{:?}", stats.cpu_reasons), &["decompress_lz4", "OUT_OF_MEMORY"]);
    let stats = client.agrees(&truth, "select sum(id) from common");
    assert_eq!((stats.pages_decoded_gpu, stats.pages_decoded_cpu), (10, 0));

    // A server finds out as it starts.
    let worker = rig.worker(Some(&device), None);
    assert_mentions(worker.warm_up().unwrap_err(), &["OUT_OF_MEMORY"]);
    assert!(worker.gpus().is_empty());
}
