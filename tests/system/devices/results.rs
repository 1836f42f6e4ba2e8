//! Results that stay on the GPU hold what the host would have been given.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::*;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Float32Type};
use futures::TryStreamExt;
use pagescan_coordinator::Query;
use pagescan_kernels::abi::Ptr;
use pagescan_kernels::{Device, Lane, emulator, on_each_device};
use pagescan_protocol::device::{self, DeviceBatch, device_schema};
use pagescan_protocol::upload::all_on_device;
use pagescan_tests::by_hand::{self, Chunk, data_page};
use pagescan_tests::files::pages_of;
use pagescan_tests::tables;
use pagescan_worker::internal::{DataFolder, Gpu, Worker};
use pagescan_worker::{DeviceChoice, Result, Settings};
use parquet::basic::{Compression, Encoding};

use crate::operators::table;
use crate::rig::{Client, RUNTIME, Rig, Rows, assert_mentions, column, rows};

on_each_device!(
    scans_stay_on_the_gpu,
    operators_stay_on_the_gpu,
    the_engines_rows_are_copied,
    lists_tell_their_length,
    text_is_checked_there,
    batches_outlive_their_worker
);

fn try_run(client: &Client, text: &str) -> Result<Vec<DeviceBatch>> {
    let (coordinator, text) = (client.0.clone(), text.to_owned());
    let run = async move {
        let query: Query =
            if text.starts_with('{') { coordinator.plan_job(&text).await? } else { coordinator.plan(&text).await? };
        let worker = coordinator.device_worker().await?;
        all_on_device(query.run_on(worker.clone()), worker, device_schema(&query.schema())).try_collect().await
    };
    RUNTIME.block_on(RUNTIME.spawn(run)).unwrap()
}

/// Arrow checks the offsets and the text, and counts the nulls again.
fn download(lane: &mut Lane, array: &device::Array) -> ArrayData {
    let children = array.children.iter().map(|child| download(lane, child)).collect();
    let mut fetch = |&(address, bytes): &device::Region| {
        // SAFETY: the region is the batch's.
        Buffer::from_slice_ref(unsafe { lane.download(&[(Ptr(address), bytes)]) }.unwrap()[0].typed::<u8>())
    };
    let data = ArrayData::builder(array.data_type.clone()).len(array.rows).child_data(children);
    let data = data.null_bit_buffer(array.validity.as_ref().map(&mut fetch));
    let data = data.buffers(array.buffers.iter().map(fetch).collect()).build().unwrap();
    assert_eq!(make_array(data.clone()).logical_null_count(), array.nulls);
    data
}

fn rows_of(device: &Arc<Device>, batches: &[DeviceBatch]) -> Rows {
    let mut lane = Lane::new(device.clone(), Rig::new().memory).unwrap();
    lane.begin().unwrap();
    let on_host = |batch: &DeviceBatch| {
        let columns = batch.columns.iter().map(|array| ("", make_array(download(&mut lane, array))));
        RecordBatch::try_from_iter(columns).unwrap()
    };
    rows(&Vec::from_iter(batches.iter().map(on_host)))
}

#[track_caller]
fn check(rig: &Rig, client: &Client, device: &Arc<Device>, text: &str, from_host: bool) -> Vec<DeviceBatch> {
    let batches = try_run(client, text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let (cpu, mut actual) = (rig.client(None), rows_of(device, &batches));
    let mut expected = if text.starts_with('{') { cpu.job(text).0 } else { cpu.query(text).0 };
    if text.contains("-- in any order") {
        actual.sort();
        expected.sort();
    }
    assert!(
        !expected.is_empty() && actual == expected,
        "{text}: {:?}",
        actual.iter().zip(&expected).find(|(a, b)| a != b)
    );
    assert!(batches.iter().all(|batch| batch.from_host == from_host), "{text}");
    batches
}

fn scans_stay_on_the_gpu(device: Arc<Device>) {
    let mut rig = Rig::new();
    rig.settings.gpu_cache = Some(256 << 20);
    rig.write("t", &tables::every_type(5000, 1), pages_of(700).set_max_row_group_row_count(Some(2000)));
    rig.write("nested", &tables::nested(900), pages_of(200));
    rig.write("parts/day=7/a.parquet", &table(1, 300), pages_of(100));
    std::thread::sleep(Duration::from_millis(30));
    // However little work there is.
    let client = Client::over(vec![rig.worker_that_chooses(DeviceChoice::Auto, Some(&device), None).unwrap()]);
    for text in [
        "select * from t",
        "select * from t -- from the cache",
        "select text, id, id as again from t where id % 3 = 1 -- in any order",
        "select * from t limit 2033",
        "select * from nested",
        "select * from nested limit 3",
        "select id, word, * exclude (id, word) from 'parts/'",
        r#"{"location": "t", "ranges": [[10, 20], [1990, 2500], [4999, 5000]]}"#,
    ] {
        check(&rig, &client, &device, text, false);
    }
    assert!(try_run(&client, "select id from t where id % 3 = 5").unwrap().is_empty());
}

fn operators_stay_on_the_gpu(device: Arc<Device>) {
    let mut rig = Rig::new();
    // The sorted rows leave in several parts.
    rig.memory.device_bytes = 4 << 20;
    rig.write("t", &table(1, 9000), pages_of(700).set_max_row_group_row_count(Some(2000)));
    let client = Client::over(vec![rig.worker_that_chooses(DeviceChoice::Auto, Some(&device), None).unwrap()]);
    assert!(check(&rig, &client, &device, "select * from t order by many, id", false).len() > 1);
    for text in [
        "select cast(few as tinyint), cast(many as smallint), upper(word), x * 2 from t -- in any order",
        "select word, count(*), sum(price) from t group by word order by word limit 5",
    ] {
        check(&rig, &client, &device, text, false);
    }
}

fn the_engines_rows_are_copied(device: Arc<Device>) {
    let rig = Rig::new();
    rig.write("t", &tables::every_type(3000, 2), pages_of(700));
    rig.write("nested", &tables::nested(900), pages_of(200));
    rig.write("widened/a.parquet", &column("x", Int32Array::from(vec![1, 2])), pages_of(10));
    rig.write("widened/b.parquet", &column("x", Int64Array::from(vec![3])), pages_of(10));
    let client = rig.client(Some(&device));
    for text in [
        "select *, null as nothing from t limit 100 offset 13",
        "select * from nested limit 50 offset 7",
        "select id, row_number() over (order by id desc) from t order by id",
        r#"{"location": "t", "rows": [9, 7, 9]}"#,
    ] {
        check(&rig, &client, &device, text, true);
    }
    let mixed = try_run(&client, "select * from 'widened/'").unwrap();
    assert_eq!(rows_of(&device, &mixed).concat(), ["1", "2", "3"]);
    assert_eq!(Vec::from_iter(mixed.iter().map(|batch| batch.from_host)), [true, false]);
    assert_mentions(try_run(&rig.client(None), "select 1").unwrap_err(), &["cannot stay on a GPU", "device is cpu"]);
}

fn lists_tell_their_length(device: Arc<Device>) {
    let (rig, values) = (Rig::new(), |row: i32, length: i32| Some((0..length).map(move |at| Some((row + at) as f32))));
    let fixed = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>((0..2000).map(|row| values(row, 5)), 5);
    let uneven = (0..2000).map(|row| values(row, if row == 1500 { 2 } else { 3 }));
    let uneven = ListArray::from_iter_primitive::<Float32Type, _, _>(uneven);
    let columns: [(_, ArrayRef); 2] = [("fixed", Arc::new(fixed)), ("uneven", Arc::new(uneven))];
    rig.write("t", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(2000));
    let client = rig.client(Some(&device));
    for (text, lengths) in [("select * from t", [Some(5), None]), ("select * from t limit 1500", [Some(5), Some(3)])] {
        let [batch] = &check(&rig, &client, &device, text, false)[..] else { panic!("several batches") };
        assert_eq!(Vec::from_iter(batch.columns.iter().map(|array| array.list_length)), lengths);
        assert!(matches!(batch.columns[0].data_type, DataType::List(_)));
        assert_eq!(batch.columns[0].children[0].rows, 5 * batch.rows);
    }
}

fn text_is_checked_there(device: Arc<Device>) {
    let (rig, mut cases) = (Rig::new(), Vec::<Vec<Vec<u8>>>::new());
    let client = rig.client(Some(&device));
    let firsts = [0x7f, 0x80, 0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5];
    for (first, second) in firsts.into_iter().flat_map(|first| [0x80, 0x8f, 0x90, 0xa0].map(|second| (first, second))) {
        cases.extend((2..=5).map(|length| vec![b"abc".to_vec(), [first, second, 0x80, 0xbf, 0x80][..length].to_vec()]));
    }
    // The two are UTF-8 only together.
    cases.extend([vec![vec![0xc3], vec![0xa9]], vec![vec![0xc3, b'a'], vec![]], vec!["é".into(), vec![]]]);
    for (at, values) in cases.iter().enumerate() {
        let plain = values.iter().map(|value| [&(value.len() as u32).to_le_bytes()[..], value].concat());
        let plain = Vec::from_iter(plain.flatten());
        let page = (data_page(2, Encoding::PLAIN, &[&plain]), plain.len());
        let chunk = Chunk::with_checksums(Compression::UNCOMPRESSED, &[page], |_| false);
        by_hand::write_chunks(&rig.path(format!("t{at}")), "required binary x (UTF8);", 2, &[chunk]);
        let outcome = try_run(&client, &format!("select * from t{at}")).map(|batches| batches[0].from_host);
        match values.iter().all(|value| str::from_utf8(value).is_ok()) {
            true => assert!(!outcome.unwrap(), "{values:x?}"),
            false => assert_mentions(outcome.expect_err(&format!("{values:x?}")), &[&format!("t{at}"), "page 0"]),
        }
    }
}

fn batches_outlive_their_worker(device: Arc<Device>) {
    let mut rig = Rig::new();
    rig.memory.separate_allocations = false;
    rig.write("t", &table(1, 3000), pages_of(700));
    let client = rig.client(Some(&device));
    let batches = try_run(&client, "select id, name from t").unwrap();
    (0..3).for_each(|_| drop(try_run(&client, "select many, word from t").unwrap()));
    drop(client);
    assert_eq!(rows_of(&device, &batches), rig.client(None).query("select id, name from t").0);
}

/// A worker that shares an emulated GPU of this many megabytes, with up to eight lanes of four.
fn sharing(megabytes: usize) -> (Rig, Arc<Device>, Arc<Worker>) {
    let device = emulator::device(emulator::Options { memory_bytes: megabytes << 20, ..Default::default() }).unwrap();
    let mut rig = Rig::new();
    (rig.memory.device_bytes, rig.memory.separate_allocations) = (4 << 20, false);
    let ids = column("id", Int64Array::from_iter_values(0..1 << 20));
    rig.write("t", &ids, pages_of(10_000).set_dictionary_enabled(false).set_max_row_group_row_count(Some(1 << 17)));
    let gpu = |_: &Settings| Ok(Gpu::on(device.clone(), 8, rig.memory, rig.hang_timeout)?.shared());
    let worker = Worker::new(DataFolder::confined(&rig.path("")).unwrap(), rig.settings.clone(), None, gpu).unwrap();
    (rig, device, Arc::new(worker))
}

#[test]
fn a_shared_gpu_gets_its_memory_back() {
    use pagescan_protocol::api::WorkerApi;

    let (_rig, device, worker) = sharing(64);
    let (client, taken) = (Client::over(vec![worker.clone()]), || (64 << 20) - device.free_and_total().unwrap().0);
    let batches = try_run(&client, "select * from t").unwrap();
    worker.release_gpu_memory();
    assert!((8 << 20..10 << 20).contains(&taken()), "only the result is left, and {} bytes are", taken());
    drop(batches);
    worker.release_gpu_memory();
    assert_eq!(taken(), 0);

    drop(try_run(&client, "select * from t").unwrap());
    let started = Instant::now();
    while taken() > 0 {
        assert!(started.elapsed() < Duration::from_secs(60), "memory is freed by itself");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn lanes_leave_room_and_a_full_gpu_is_an_error() {
    let (_rig, _, worker) = sharing(15);
    let client = Client::over(vec![worker]);
    let batches = try_run(&client, "select * from t").unwrap();
    assert!(batches.iter().all(|batch| !batch.from_host));
    assert_mentions(try_run(&client, "select * from t").unwrap_err(), &["no room", "let go of earlier batches"]);
    drop(batches);
    assert_eq!(try_run(&client, "select * from t").unwrap().iter().map(|batch| batch.rows).sum::<usize>(), 1 << 20);
}

#[test]
fn a_slow_client_needs_no_room_for_the_whole_result() {
    let (_rig, device, worker) = sharing(23);
    let (client, _taken) = (Client::over(vec![worker]), device.allocate(12 << 20).unwrap());
    let run = async move {
        let query = client.0.plan("select * from t").await?;
        let (mut batches, mut rows) = (query.run_on(client.0.device_worker().await?), 0);
        while let Some(batch) = batches.try_next().await? {
            tokio::time::sleep(Duration::from_millis(300)).await;
            rows += batch.rows();
        }
        Result::<_>::Ok(rows)
    };
    assert_eq!(RUNTIME.block_on(run).unwrap(), 1 << 20);
}

#[test]
fn a_limit_keeps_the_count_of_what_was_read() {
    let (_rig, _, worker) = sharing(64);
    let client = Client::over(vec![worker]);
    let run = async move {
        let query = client.0.plan("select * from t limit 3").await?;
        let batches: Vec<_> = query.run_on(client.0.device_worker().await?).try_collect().await?;
        Result::<_>::Ok((batches[0].rows(), query.stats().await?.pages_decoded_gpu > 0))
    };
    assert_eq!(RUNTIME.block_on(run).unwrap(), (3, true));
}
