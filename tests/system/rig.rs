//! A data folder, and workers and coordinators over it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use pagescan_cluster::dial::Dialer;
use pagescan_cluster::listen::Gate;
use pagescan_cluster::remote::RemoteWorker;
use pagescan_coordinator::{Coordinator, stage_routes};
use pagescan_format::ids::RowGroupId;
use pagescan_format::types::{retyped, table_type};
use pagescan_kernels::{Device, LaneMemory};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::ipc::with_layouts;
use pagescan_protocol::work::{Output, ScanRequest, ScanSpec, WorkUnit};
use pagescan_tests::files;
use pagescan_worker::internal::{DataFolder, Gpu, Worker, WorkerService};
use pagescan_worker::{DeviceChoice, Error, ErrorKind, PageReader, PageRequest, Result, Settings, Stats};
use parquet::file::properties::WriterPropertiesBuilder;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().enable_all().thread_stack_size(16 << 20).build().unwrap());

pub type Rows = Vec<Vec<String>>;

/// A temporary data folder, and the settings of the workers that a test makes over it.
pub struct Rig {
    folder: TempDir,
    pub settings: Settings,
    pub memory: LaneMemory,
    pub hang_timeout: Duration,
}

impl Rig {
    pub fn new() -> Self {
        // Small pieces make most uploads and downloads take several.
        let mut settings = Settings::default();
        settings.max_read = 16 << 10;
        // Most tests are about reading pages.
        settings.gpu_cache = Some(0);
        let memory = LaneMemory { device_bytes: 64 << 20, piece_bytes: 16 << 10, separate_allocations: true };
        Self { folder: tempfile::tempdir().unwrap(), settings, memory, hang_timeout: Duration::from_secs(3600) }
    }

    /// For direct reads, which the usual temporary folder may not allow.
    pub fn on_a_disk() -> Self {
        let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        Self { folder, ..Self::new() }
    }

    /// For changes that the kernel reports, which it may not in the usual temporary folder.
    pub fn in_memory() -> Self {
        Self { folder: tempfile::tempdir_in("/dev/shm").unwrap(), ..Self::new() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, batch: &RecordBatch, properties: WriterPropertiesBuilder) {
        files::write(&self.path(name), batch, properties);
    }

    /// On this device, or on the CPU.
    pub fn worker(&self, device: Option<&Arc<Device>>, url: Option<String>) -> Arc<Worker> {
        let choice = if device.is_some() { DeviceChoice::Gpu } else { DeviceChoice::Cpu };
        self.worker_that_chooses(choice, device, url).unwrap()
    }

    /// As `--device` would make it, on a machine whose only GPU is this one, or that has none.
    pub fn worker_that_chooses(
        &self,
        choice: DeviceChoice,
        device: Option<&Arc<Device>>,
        url: Option<String>,
    ) -> Result<Arc<Worker>> {
        let mut settings = self.settings.clone();
        settings.device = choice;
        let gpu = |settings: &Settings| match device {
            Some(device) => {
                Gpu::on(device.clone(), 2, self.memory, self.hang_timeout).map(|gpu| gpu.with_cache(settings.gpu_cache))
            }
            None => Err(Error::new(ErrorKind::Device, "the rig has no GPU")),
        };
        Ok(Arc::new(Worker::new(DataFolder::confined(self.folder.path())?, settings, url, gpu)?))
    }

    pub fn reader(&self, device: Option<&Arc<Device>>) -> PageReader {
        PageReader::of(&self.worker(device, None))
    }

    pub fn client(&self, device: Option<&Arc<Device>>) -> Client {
        Client::over(vec![self.worker(device, None)])
    }

    /// Serves a worker over Flight on a free port, behind whatever `wrap` puts around it.
    pub fn served(
        &self,
        device: Option<&Arc<Device>>,
        wrap: impl FnOnce(Arc<dyn WorkerApi>) -> Arc<dyn WorkerApi>,
    ) -> Arc<dyn WorkerApi> {
        RUNTIME.block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let worker = wrap(self.worker(device, Some(url.clone())));
            let (runtime, dialer) =
                (pagescan_coordinator::Runtime::new(&Default::default()).unwrap(), Dialer::default());
            let routes = stage_routes(worker.clone(), runtime, &dialer).add_service(WorkerService::server(worker));
            tokio::spawn(Gate::new(None, Vec::new()).serve(listener, routes).unwrap());
            Arc::new(RemoteWorker::new(&url, &dialer).unwrap())
        })
    }
}

/// A scan of these rows of `t`, which has this one column and one row group, as a coordinator would ask for it.
pub fn scan_request(worker: &Worker, column: Field, rows: Range<u64>) -> ScanRequest {
    let spec = ScanSpec {
        paths: vec![vec![column.name().clone()]],
        columns: Arc::new(Schema::new(vec![column])),
        pruning: false,
        filter: None,
        output: Output::Rows(vec![0]),
    };
    let unit = WorkUnit {
        file: RUNTIME.block_on(worker.list("t")).unwrap().0.files.remove(0),
        row_group: RowGroupId(0),
        ordinal: 0,
        rows: rows.into(),
        pages: Vec::new(),
        partition: Vec::new(),
        spellings: Default::default(),
        bytes: 0,
        filter_bytes: 0,
    };
    ScanRequest {
        query: Default::default(),
        spec: spec.into(),
        units: vec![unit],
        slow_start: false,
        requests_left: 1,
        key_filters: Vec::new(),
    }
}

pub fn request(file: &str, column: &str, page_ids: &[u32]) -> PageRequest {
    PageRequest { file: file.into(), column: column.into(), row_group: 0, page_ids: page_ids.into() }
}

/// Gives statements to a coordinator in this process, and waits for their results.
pub struct Client(pub Arc<Coordinator>);

impl Client {
    pub fn over(workers: Vec<Arc<dyn WorkerApi>>) -> Self {
        Self::with(workers, Default::default())
    }

    pub fn with(workers: Vec<Arc<dyn WorkerApi>>, settings: pagescan_coordinator::Settings) -> Self {
        Self(Arc::new(Coordinator::new(workers, settings).unwrap()))
    }

    pub fn try_batches(&self, sql: &str) -> Result<(Vec<RecordBatch>, Stats)> {
        let (coordinator, sql) = (self.0.clone(), sql.to_owned());
        let run = async move {
            let query = coordinator.plan(&sql).await?;
            let batches = query.run().try_collect().await?;
            Ok((batches, query.stats().await?))
        };
        RUNTIME.block_on(RUNTIME.spawn(run)).unwrap()
    }

    pub fn query(&self, sql: &str) -> (Rows, Stats) {
        let (batches, stats) = self.try_batches(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        (rows(&batches), stats)
    }

    pub fn job(&self, json: &str) -> (Rows, Stats) {
        let run = async {
            let query = self.0.plan_job(json).await?;
            let batches: Vec<_> = query.run().try_collect().await?;
            Result::Ok((rows(&batches), query.stats().await?))
        };
        RUNTIME.block_on(run).unwrap_or_else(|error: Error| panic!("{json}: {error}"))
    }

    pub fn error(&self, sql: &str) -> String {
        self.try_batches(sql).map(|(batches, _)| rows(&batches)).expect_err(sql).to_string()
    }

    /// Checks the answer, in any order, against DataFusion's on the same rows in memory.
    pub fn agrees(&self, truth: &Truth, sql: &str) -> Stats {
        let ((mut actual, stats), mut expected) = (self.query(sql), truth.query(sql));
        actual.sort();
        expected.sort();
        let difference = actual.iter().zip(&expected).find(|(actual, expected)| actual != expected);
        assert_eq!((actual.len(), difference), (expected.len(), None), "{sql}");
        stats
    }
}

/// The right answers: stock DataFusion on the same rows in memory.
pub struct Truth(SessionContext);

impl Truth {
    pub fn of(tables: &[(&str, &RecordBatch)]) -> Self {
        let context = SessionContext::new();
        for (name, batch) in tables {
            let fields: Vec<_> =
                batch.schema().fields().iter().map(|field| retyped(field, table_type(field.data_type()))).collect();
            let batch = with_layouts(batch, &Arc::new(arrow::datatypes::Schema::new(fields))).unwrap();
            context.register_batch(*name, batch).unwrap();
        }
        Self(context)
    }

    pub fn query(&self, sql: &str) -> Rows {
        let (context, owned) = (self.0.clone(), sql.to_owned());
        let batches = RUNTIME.block_on(RUNTIME.spawn(async move { context.sql(&owned).await?.collect().await }));
        rows(&batches.unwrap().unwrap_or_else(|error| panic!("{sql} in memory: {error}")))
    }
}

pub fn rows(batches: &[RecordBatch]) -> Rows {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}

#[track_caller]
pub fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should mention all of {parts:?}");
}

pub fn column(name: &str, array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([(name, Arc::new(array) as ArrayRef)]).unwrap()
}

impl Rig {
    /// Both paths must give these values for the only column of `t`, and the GPU must need no help with decoding.
    #[track_caller]
    pub fn both_give(&self, device: &Arc<Device>, expected: &[impl ToString]) -> Stats {
        let expected: Vec<String> = expected.iter().map(ToString::to_string).collect();
        assert_eq!(self.client(None).query("select * from t").0.concat(), expected, "on the CPU");
        let (rows, stats) = self.client(Some(device)).query("select * from t");
        assert_eq!((rows.concat(), &stats.cpu_reasons), (expected, &Default::default()), "on the GPU");
        stats
    }

    /// Checks `select * from t where FILTER` against `batch`, and how many row groups each filter reads.
    #[track_caller]
    pub fn reads(&self, batch: &RecordBatch, cases: &[(&str, u64)]) {
        let (client, truth) = (self.client(None), Truth::of(&[("t", batch)]));
        for (filter, row_groups) in cases {
            let stats = client.agrees(&truth, &format!("select * from t where {filter}"));
            assert_eq!(stats.row_groups_read, *row_groups, "{filter}: {stats:?}");
        }
    }
}
