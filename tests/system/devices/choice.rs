//! What `--device auto` chooses, by the table in `docs/configuration.md`. The emulator is the GPU.
//!
//! A worker decides by the sizes that a request states. So most of these tests send it a small file's row group with
//! the size that the rule turns on, and one checks on a large file that the coordinator states the real size.

use std::sync::Arc;

use arrow::array::{BinaryArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field};
use futures::TryStreamExt;
use pagescan_format::ids::{LeafId, PageId};
use pagescan_kernels::testing;
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::work::{ScanEvent, ScanRequest};
use pagescan_tests::files::pages_of;
use pagescan_worker::internal::Worker;
use pagescan_worker::{DeviceChoice, Result, Stats};
use parquet::basic::Compression;
use parquet::file::properties::EnabledStatistics;

use crate::rig::{Client, RUNTIME, Rig, assert_mentions, column, scan_request};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const GPU: &str = "on the GPU";
const TOO_LITTLE: &str = "too little work for a GPU";

/// The table `t` has three pages of a hundred rows.
fn rig() -> Rig {
    let rig = Rig::new();
    rig.write("t", &column("id", Int64Array::from_iter_values(0..300)), pages_of(100));
    rig
}

/// A worker whose GPU has yet to start, as in `pagescan query`.
fn cold(rig: &Rig, choice: DeviceChoice) -> Arc<Worker> {
    rig.worker_that_chooses(choice, Some(&testing::emulated()), None).unwrap()
}

/// A worker whose GPU is running, as in a server.
fn warm(rig: &Rig, choice: DeviceChoice) -> Arc<Worker> {
    let worker = cold(rig, choice);
    worker.warm_up().unwrap();
    worker
}

fn without_a_gpu(rig: &Rig, choice: DeviceChoice) -> Result<Arc<Worker>> {
    rig.worker_that_chooses(choice, None, None)
}

/// [`GPU`], or the reason why the CPU decoded the pages. They must all have gone the same way.
fn place(stats: &Stats) -> String {
    let on_gpu = (stats.pages_decoded_gpu > 0).then(|| GPU.to_owned());
    let [place] = Vec::from_iter(stats.cpu_reasons.keys().cloned().chain(on_gpu)).try_into().unwrap();
    place
}

/// A request for all of `t`, which claims that it has this many stored bytes.
fn request(worker: &Worker, bytes: u64) -> ScanRequest {
    let mut request = scan_request(worker, Field::new("id", DataType::Int64, false), 0..300);
    request.units[0].bytes = bytes;
    request
}

fn place_of(worker: &Worker, request: ScanRequest) -> String {
    let mut stats = Stats::default();
    for event in RUNTIME.block_on(worker.scan(request).try_collect::<Vec<_>>()).unwrap() {
        if let ScanEvent::Commit(commit) = event {
            stats.add(&commit.stats);
        }
    }
    place(&stats)
}

/// Where scans of these sizes run, one after another.
fn places<const N: usize>(worker: &Worker, sizes: [u64; N]) -> [String; N] {
    sizes.map(|bytes| place_of(worker, request(worker, bytes)))
}

#[test]
fn only_a_scan_of_two_gibibytes_starts_a_gpu_and_smaller_ones_then_use_it() {
    let rig = rig();
    let worker = cold(&rig, DeviceChoice::Auto);
    assert_eq!(places(&worker, [MIB, 64 * MIB, 2 * GIB - 1]), [TOO_LITTLE; 3]);
    assert_eq!(places(&worker, [2 * GIB, 64 * MIB, MIB]), [GPU, GPU, TOO_LITTLE]);
}

#[test]
fn with_a_cache_scans_add_up_to_start_a_gpu() {
    let mut rig = rig();
    rig.settings.gpu_cache = Some(MIB);
    let worker = cold(&rig, DeviceChoice::Auto);
    // Neither scans that a running GPU would leave alone count, nor the same bytes for each of a scan's requests.
    assert_eq!(places(&worker, [63 * MIB; 40]), [TOO_LITTLE; 40]);
    for requests_left in (1..=7).rev() {
        assert_eq!(place_of(&worker, ScanRequest { requests_left, ..request(&worker, 256 * MIB) }), TOO_LITTLE);
    }
    assert_eq!(places(&worker, [255 * MIB, MIB, 64 * MIB]), [TOO_LITTLE, TOO_LITTLE, GPU]);
}

#[test]
fn a_running_gpu_takes_scans_from_64_mebibytes() {
    let rig = rig();
    let worker = warm(&rig, DeviceChoice::Auto);
    assert_eq!(places(&worker, [64 * MIB - 1, 64 * MIB]), [TOO_LITTLE, GPU]);
    // It is the whole scan that counts, and not one request's part of it.
    assert_eq!(place_of(&worker, ScanRequest { requests_left: 8, ..request(&worker, 8 * MIB) }), GPU);
}

#[test]
fn a_running_gpu_takes_scattered_pages_from_12_mebibytes() {
    let rig = rig();
    let first_pages = |worker: &Worker, pages: u32, bytes: u64| {
        let mut request = request(worker, bytes);
        request.units[0].rows = (0..100 * u64::from(pages)).into();
        request.units[0].pages = vec![(LeafId(0), (0..pages).map(PageId).collect())];
        place_of(worker, request)
    };
    let worker = warm(&rig, DeviceChoice::Auto);
    assert_eq!(first_pages(&worker, 2, 12 * MIB), GPU);
    assert_eq!(first_pages(&worker, 2, 12 * MIB - 1), TOO_LITTLE);
    assert_eq!(first_pages(&worker, 3, 12 * MIB), TOO_LITTLE);
    assert_eq!(first_pages(&cold(&rig, DeviceChoice::Auto), 2, 12 * MIB), TOO_LITTLE);
}

#[test]
fn without_a_gpu_auto_uses_the_cpu_and_gpu_is_refused() {
    let rig = rig();
    assert_eq!(places(&without_a_gpu(&rig, DeviceChoice::Auto).unwrap(), [MIB, 4 * GIB]), ["no usable GPU"; 2]);
    assert_mentions(without_a_gpu(&rig, DeviceChoice::Gpu).unwrap_err(), &["no usable GPU", "the rig has no GPU"]);
}

#[test]
fn a_device_that_the_user_names_takes_any_size() {
    let rig = rig();
    assert_eq!(places(&cold(&rig, DeviceChoice::Gpu), [1]), [GPU]);
    assert_eq!(places(&warm(&rig, DeviceChoice::Cpu), [4 * GIB]), ["device is cpu"]);
}

#[test]
fn a_query_counts_the_pages_that_it_may_read_or_only_those_of_a_narrow_filter() {
    let mut rig = Rig::new();
    (rig.settings.max_read, rig.memory.piece_bytes) = (1 << 20, 1 << 20);
    // 65 pages of a mebibyte.
    let (ids, blobs) = (Int64Array::from_iter_values(0..1040), vec![[7_u8; 1 << 16].as_slice(); 1040]);
    let columns = [("id", Arc::new(ids) as _), ("blob", Arc::new(BinaryArray::from_vec(blobs)) as _)];
    let properties = pages_of(16)
        .set_dictionary_enabled(false)
        .set_compression(Compression::UNCOMPRESSED)
        .set_column_statistics_enabled("blob".into(), EnabledStatistics::None);
    rig.write("t", &RecordBatch::try_from_iter(columns).unwrap(), properties);
    let client = Client::over(vec![warm(&rig, DeviceChoice::Auto)]);
    for (sql, rows, expected) in [
        ("select count(blob) from t where id % 500 = 7", 1, GPU),
        ("select count(blob) from t where id < 100", 1, TOO_LITTLE),
        ("select sum(id) from t", 1, TOO_LITTLE),
        ("select blob from t where id % 500 = 7", 3, TOO_LITTLE),
    ] {
        let (batches, stats) = client.try_batches(sql).unwrap();
        let found = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        assert_eq!((found, place(&stats).as_str()), (rows, expected), "{sql}");
    }
}
