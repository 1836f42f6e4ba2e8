//! Work goes to the device, the GPU and the replica that have its data.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{DataType, Field};
use futures::TryStreamExt;
use pagescan_coordinator::Coordinator;
use pagescan_format::ids::RowGroupId;
use pagescan_kernels::emulator::Options;
use pagescan_kernels::testing;
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::work::{ScanRequest, WorkUnit};
use pagescan_worker::internal::{Gpu, Worker};
use pagescan_worker::{DeviceChoice, Settings};

use super::{hits_and_misses, rig, sum, write_numbers};
use crate::rig::{Client, RUNTIME, scan_request};

/// For these row groups of `t`, each claimed to be large enough for a GPU.
fn request(worker: &Worker, row_groups: impl IntoIterator<Item = u32>) -> ScanRequest {
    let request = scan_request(worker, Field::new("x", DataType::Int64, false), 0..2048);
    let unit = |at| WorkUnit { row_group: RowGroupId(at), bytes: 64 << 20, ..request.units[0].clone() };
    ScanRequest { units: row_groups.into_iter().map(unit).collect(), ..request.clone() }
}

fn read(worker: &Worker, row_groups: impl IntoIterator<Item = u32>) {
    RUNTIME.block_on(worker.scan(request(worker, row_groups)).try_collect::<Vec<_>>()).unwrap();
}

#[test]
fn auto_gives_the_gpu_a_small_scan_that_is_cached_once_its_kernel_is_ready() {
    let (rig, device) = (rig(Some(1 << 20)), testing::emulated_with(Options::default()));
    let (total, worker) =
        (write_numbers(&rig, "t", 2, 1), rig.worker_that_chooses(DeviceChoice::Auto, Some(&device), None).unwrap());
    worker.warm_up().unwrap();
    let client = Client::over(vec![worker.clone()]);
    read(&worker, [0]);
    assert_eq!(sum(&client, "t", total).pages_decoded_cpu, 8, "half of it is not cached");
    read(&worker, [1]);
    assert_eq!(sum(&client, "t", total).pages_decoded_cpu, 8, "it does not wait for the compiler");
    let started = Instant::now();
    while sum(&client, "t", total).gpu_cache_hits < 2 {
        assert!(started.elapsed() < Duration::from_secs(300), "the kernel was never compiled");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn each_unit_goes_to_the_gpu_that_has_it() {
    let (rig, device) = (rig(Some(1 << 20)), testing::emulated());
    let total = write_numbers(&rig, "t", 6, 1);
    let second =
        |own: &Settings| Ok(Gpu::on(device.clone(), 2, rig.memory, rig.hang_timeout)?.with_cache(own.gpu_cache));
    let worker = Arc::new(Arc::into_inner(rig.worker(Some(&device), None)).unwrap().with_pipeline(1, second).unwrap());
    // While the first GPU has a request open, the next goes to the second.
    let open = worker.scan(request(&worker, [0, 1, 4]));
    read(&worker, [2, 3, 5]);
    RUNTIME.block_on(open.try_collect::<Vec<_>>()).unwrap();
    let held = || Vec::from_iter(RUNTIME.block_on(worker.health()).unwrap().gpus.iter().map(|gpu| gpu.cache_bytes));
    let before = held();
    assert!(before[0] > 0 && before[0] == before[1], "{before:?}");

    let client = Client(Arc::new(Coordinator::with_pipelines(vec![(worker.clone(), 2)], Default::default()).unwrap()));
    assert_eq!(hits_and_misses(sum(&client, "t", total)), (6, 0));
    let (rows, stats) = client.query("select x from t");
    assert_eq!((rows, hits_and_misses(stats)), (rig.client(None).query("select x from t").0, (6, 0)));
    assert_eq!(held(), before);
}

#[test]
fn each_unit_goes_to_the_replica_that_has_it() {
    let (rig, device) = (rig(Some(1 << 20)), testing::emulated());
    let total = write_numbers(&rig, "t", 12, 1);
    let workers = [(); 3].map(|()| rig.served(Some(&device), |worker| worker));
    sum(&Client::over(vec![workers[1].clone()]), "t", total);
    let client = Client::over(workers.to_vec());
    for _ in 0..3 {
        assert_eq!(hits_and_misses(sum(&client, "t", total)), (12, 0));
    }
}
