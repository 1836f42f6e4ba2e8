//! A worker's stream breaks part-way, and the answer is still exact.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use pagescan_cluster::remote::RemoteWorker;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_format::page::chunk::ChunkIndex;
use pagescan_format::rows::RowRanges;
use pagescan_kernels::{Device, on_each_device};
use pagescan_protocol::api::{Costed, IndexRequest, Listing, Probe, ScanStream, WorkerApi};
use pagescan_protocol::work::{FileVersion, MapRequest, PageRequest, ScanEvent, ScanRequest};
use pagescan_protocol::writing::{WriteSteps, WriteTarget};
use pagescan_tests::files::pages_of;
use parquet::basic::Compression;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Client, RUNTIME, Rig, Truth, assert_mentions};

on_each_device!(a_broken_stream_resumes_on_the_gpu);

const ROWS: &str = "select id from t where id <> 5";
const AGGREGATE: &str = "select count(*), sum(id) from t where id <> 5";

#[derive(Debug, Clone, Copy)]
enum Break {
    WithError,
    /// The stream just ends, as though it were done.
    Silently,
}

/// Breaks its next scans just before a commit marker, when the batches for it have already been sent.
#[derive(Debug)]
struct Breaking {
    inner: Arc<dyn WorkerApi>,
    how: Break,
    markers_let_through: usize,
    breaks_left: AtomicUsize,
    /// The first row of each request.
    starts: Arc<Mutex<Vec<u64>>>,
}

#[async_trait]
impl WorkerApi for Breaking {
    fn url(&self) -> Option<&str> {
        self.inner.url()
    }

    async fn list(&self, location: &str) -> Result<Costed<Listing>> {
        self.inner.list(location).await
    }

    async fn footers(&self, files: Vec<FileVersion>) -> Result<Costed<Vec<Bytes>>> {
        self.inner.footers(files).await
    }

    async fn indexes(&self, requests: Vec<IndexRequest>) -> Result<Costed<Vec<Option<ChunkIndex>>>> {
        self.inner.indexes(requests).await
    }

    async fn probe(&self, probes: Vec<Probe>) -> Result<Costed<Vec<Vec<RowRanges>>>> {
        self.inner.probe(probes).await
    }

    async fn page_map(&self, request: MapRequest) -> Result<Bytes> {
        self.inner.page_map(request).await
    }

    async fn read_pages(&self, request: PageRequest) -> Result<(SchemaRef, ScanStream)> {
        self.inner.read_pages(request).await
    }

    /// It is lost just after it has put the files in place.
    async fn write(&self, target: WriteTarget, steps: WriteSteps) -> Result<()> {
        self.inner.write(target, steps).await.and(Err(Error::new(ErrorKind::WorkerLost, "broken by the test")))
    }

    fn scan(&self, request: ScanRequest) -> ScanStream {
        self.starts.lock().unwrap().push(request.units[0].rows.span().start);
        let events = self.inner.scan(request);
        if self.breaks_left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_err() {
            return events;
        }
        let (mut markers, allowed) = (0, self.markers_let_through);
        let events = events.take_while(move |event| {
            markers += usize::from(matches!(event, Ok(ScanEvent::Commit(_))));
            std::future::ready(markers <= allowed)
        });
        let error =
            matches!(self.how, Break::WithError).then(|| Err(Error::new(ErrorKind::WorkerLost, "broken by the test")));
        events.chain(stream::iter(error)).boxed()
    }
}

/// Two row groups, each large enough to be cut into several slices.
fn table(rig: &Rig, rows: i64) -> Truth {
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef)]).unwrap();
    let properties = pages_of(10_000).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    rig.write("t", &batch, properties.set_max_row_group_row_count(Some(rows as usize / 2)));
    Truth::of(&[("t", &batch)])
}

fn breaking(
    rig: &Rig,
    device: Option<&Arc<Device>>,
    how: Break,
    markers: usize,
    breaks: usize,
) -> (Arc<dyn WorkerApi>, Arc<Mutex<Vec<u64>>>) {
    let starts = Arc::new(Mutex::new(Vec::new()));
    let wrap = |inner| {
        Arc::new(Breaking {
            inner,
            how,
            markers_let_through: markers,
            breaks_left: breaks.into(),
            starts: starts.clone(),
        }) as _
    };
    (rig.served(device, wrap), starts)
}

fn resumes(rig: &Rig, device: Option<&Arc<Device>>, truth: &Truth) {
    for (sql, how) in [(ROWS, Break::WithError), (AGGREGATE, Break::WithError), (AGGREGATE, Break::Silently)] {
        let (worker, starts) = breaking(rig, device, how, 1, 2);
        let stats = Client::over(vec![worker]).agrees(truth, sql);
        let starts = starts.lock().unwrap();
        assert!(starts.len() == 3 && starts[1] > 0, "{sql} should resume within a row group: {starts:?}");
        assert!(stats.units_retried >= 2 && stats.row_groups_read == 2, "{stats:?}");
        assert_eq!(stats.pages_decoded_cpu == 0, device.is_some());
    }
}

#[test]
fn a_broken_stream_resumes_at_its_last_marker() {
    let rig = Rig::new();
    resumes(&rig, None, &table(&rig, 900_000));
}

fn a_broken_stream_resumes_on_the_gpu(device: Arc<Device>) {
    let mut rig = Rig::new();
    rig.memory.device_bytes = 1 << 20;
    resumes(&rig, Some(&device), &table(&rig, 120_000));
}

#[test]
fn another_replica_takes_over_from_one_that_always_breaks() {
    let rig = Rig::new();
    let truth = table(&rig, 40_000);
    let client =
        Client::over(vec![breaking(&rig, None, Break::WithError, 0, usize::MAX).0, rig.served(None, |worker| worker)]);
    for sql in [ROWS, AGGREGATE] {
        let stats = client.agrees(&truth, sql);
        assert!(stats.units_retried + stats.units_moved > 0, "{stats:?}");
    }
}

#[test]
fn a_job_keeps_its_order_through_broken_streams() {
    let rig = Rig::new();
    table(&rig, 900_000);
    let positions = Vec::from_iter((0..3000).map(|at| at * 7919 % 2000 * 449));
    let workers = [1, 2].map(|markers| breaking(&rig, None, Break::WithError, markers, 2).0);
    let job = format!(r#"{{"location": "t", "rows": {positions:?}}}"#);
    let (rows, stats) = Client::over(workers.into()).job(&job);
    assert_eq!(rows.concat(), Vec::from_iter(positions.iter().map(u64::to_string)));
    assert!(stats.units_retried > 0, "{stats:?}");
}

#[test]
fn with_no_replica_left_the_query_fails_and_names_the_file() {
    let rig = Rig::new();
    table(&rig, 40_000);
    for how in [Break::WithError, Break::Silently] {
        let error = Client::over(vec![breaking(&rig, None, how, 0, usize::MAX).0]).try_batches(AGGREGATE).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WorkerLost);
        assert_mentions(error, &["t: "]);
    }
}

#[test]
fn a_connection_cut_within_a_message_loses_nothing() {
    let rig = Rig::new();
    let truth = table(&rig, 900_000);
    let worker = rig.served(None, |worker| worker).url().unwrap().trim_start_matches("http://").to_owned();
    let remote = RUNTIME.block_on(async {
        let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let remote =
            RemoteWorker::new(&format!("http://{}", proxy.local_addr().unwrap()), &Default::default()).unwrap();
        tokio::spawn(async move {
            loop {
                let (mut client, mut server) =
                    (proxy.accept().await.unwrap().0, TcpStream::connect(&worker).await.unwrap());
                let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
                let mut from_server = from_server.take(3_000_001);
                tokio::select! {
                    _ = copy(&mut from_client, &mut to_server) => {}
                    _ = copy(&mut from_server, &mut to_client) => {}
                }
            }
        });
        remote
    });
    assert!(Client::over(vec![Arc::new(remote)]).agrees(&truth, ROWS).units_retried >= 2);
}

#[test]
fn a_copy_whose_worker_is_lost_at_its_end_does_not_run_again() {
    let mut rig = Rig::new();
    rig.settings.writable = vec!["out".into()];
    rig.client(None).query("copy (select value as id, 100 as price from range(200000)) to 'out/'");
    let client = Client::over(Vec::from_iter((0..2).map(|_| breaking(&rig, None, Break::WithError, 0, 0).0)));
    let raise = "select id, a.price + 1 as price from 'out/' a join 'out/' b using (id)";
    assert_mentions(client.query(&format!("explain {raise}")).0.concat().concat(), &["DistributedExec"]);
    assert_mentions(
        client.error(&format!("copy ({raise}) to 'out/' options (overwrite true)")),
        &["whether they are in place"],
    );
    assert_eq!(client.query("select max(price), count(*) from 'out/'").0, [["101", "200000"]]);
}
