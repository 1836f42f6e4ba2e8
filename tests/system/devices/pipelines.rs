//! One worker with several GPUs.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use pagescan_coordinator::Coordinator;
use pagescan_kernels::emulator::{Failure, Options};
use pagescan_kernels::testing;
use pagescan_protocol::api::WorkerApi;
use pagescan_tests::files::pages_of;
use pagescan_worker::Settings;
use pagescan_worker::internal::Gpu;
use parquet::basic::Compression;

use crate::rig::{Client, RUNTIME, Rig, Truth};

#[test]
fn one_scan_reaches_both_gpus_of_a_lone_worker() {
    scan_on_two_gpus(true);
}

#[test]
fn it_does_so_without_retries_too() {
    scan_on_two_gpus(false);
}

fn scan_on_two_gpus(retries: bool) {
    // Each row group is large enough for a request of its own.
    let (rig, ids) = (Rig::new(), Arc::new(Int64Array::from_iter_values(0..1_200_000)) as ArrayRef);
    let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
    let properties = pages_of(10_000).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    rig.write("t", &batch, properties.set_max_row_group_row_count(Some(600_000)));

    // The second GPU fails at its first launch, which shows that it was given work.
    let failing = testing::emulated_with(Options { failure: Some((Failure::StickyError, 0)), ..Options::default() });
    let second = |_: &Settings| Gpu::on(failing, 2, rig.memory, rig.hang_timeout);
    let worker = Arc::into_inner(rig.worker(Some(&testing::emulated_with(Options::default())), None)).unwrap();
    let worker: Arc<dyn WorkerApi> = Arc::new(worker.with_pipeline(1, second).unwrap());
    let settings = pagescan_coordinator::Settings { retries, ..Default::default() };
    let coordinator = Coordinator::with_pipelines(vec![(worker.clone(), 2)], settings).unwrap();

    let stats = Client(Arc::new(coordinator)).agrees(&Truth::of(&[("t", &batch)]), "select sum(id) from t");
    assert_eq!((stats.pages_decoded_gpu, stats.pages_decoded_cpu), (60, 60), "{stats:?}");
    let gpus = RUNTIME.block_on(worker.health()).unwrap().gpus;
    assert_eq!(Vec::from_iter(gpus.iter().map(|gpu| gpu.lost)), [false, true]);
}
