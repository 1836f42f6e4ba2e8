//! The primitive: read and decode chosen pages of one column chunk.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use futures::executor::{block_on, block_on_stream};
use futures::{StreamExt, stream};
use pagescan_format::ids::{ChunkId, PageId, RowGroupId};
use pagescan_format::rows::RowRanges;
use pagescan_format::types::{as_uuid, is_uuid, plain_schema};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::flight::ipc::with_layouts;
use pagescan_protocol::work::{Output, ScanEvent, ScanSpec};

use crate::gpu::{self, DeviceArray, Gpu, Route};
use crate::metadata::leaf;
use crate::pages::numbering;
use crate::scan::pipeline::Engine;
use crate::scan::run::Scan;
use crate::storage::local::folder::DataFolder;
use crate::task::slice;
use crate::task::unit::{Source, StoredColumn, Unit};
use crate::{Error, ErrorKind, PageRequest, Result, Settings, Stats};

/// Reads pages of local Parquet files. Keep one and share it: it holds threads, GPU memory, and the footers
/// and page locations of the files that it has read.
pub struct PageReader(Arc<Engine>);

/// Decoded pages.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pages<Array> {
    /// The column, under the name that the request gave.
    pub field: FieldRef,
    /// The pages' rows in order. Arrays do not end where pages do.
    pub arrays: Vec<Array>,
    /// What it cost.
    pub stats: Stats,
}

impl PageReader {
    /// Fails if the settings are out of range, or demand a GPU and there is none.
    pub fn new(settings: Settings) -> Result<Self> {
        let folder = DataFolder::unconfined(Path::new("."))?;
        Ok(Self(Arc::new(Engine::new(folder, settings, |settings| Gpu::find(settings, 1))?)))
    }

    #[doc(hidden)]
    pub fn of(worker: &super::worker::Worker) -> Self {
        Self(worker.engine.clone())
    }

    /// Reads and decodes the pages, and returns them in host memory. It blocks until then.
    ///
    /// Nothing is read but those pages, the dictionary if one of them uses it and, the first time, the footer
    /// and the chunk's offset index. Without an index, the page headers are read in its place.
    ///
    /// A leaf of a nested column comes without the structs around it, as a list for each repeated level. Its
    /// rows are those that start in the pages.
    pub fn read(&self, request: &PageRequest) -> Result<Pages<ArrayRef>> {
        let (schema, events) = Selected::new(&self.0, request)?.stream(self.0.clone());
        let schema = Arc::new(plain_schema(&schema));
        let mut pages = Pages { field: schema.fields()[0].clone(), arrays: Vec::new(), stats: Stats::default() };
        for event in block_on_stream(events) {
            match event? {
                ScanEvent::Batch(batch) => pages.arrays.push(with_layouts(&batch, &schema)?.column(0).clone()),
                ScanEvent::Commit(commit) => pages.stats.add(&commit.stats),
            }
        }
        Ok(pages)
    }

    /// As [`Self::read`], but the result stays in GPU memory, outside the pool. Text is not checked for
    /// valid UTF-8.
    ///
    /// Fails with [`ErrorKind::Device`] without a GPU, and with [`ErrorKind::Unsupported`] for pages that
    /// only the CPU can decode.
    pub fn read_to_device(&self, request: &PageRequest) -> Result<Pages<DeviceArray>> {
        let no_gpu = |reason| Error::new(ErrorKind::Device, format!("the result cannot stay on a GPU: {reason}"));
        let selected = Selected::new(&self.0, request)?;
        let engine = self.0.clone();
        let gpu = self.0.gpu().map_err(no_gpu)?;
        let decoded = gpu.pool.run(move || selected.on_device(&engine, engine.gpu().map_err(no_gpu)?));
        block_on(gpu.health.unless_lost(decoded)).map_err(no_gpu)?
    }
}

/// A request that has been checked against its file.
pub struct Selected {
    unit: Unit,
    spec: Arc<ScanSpec>,
    rows: RowRanges,
    /// The pages' stored size.
    bytes: u64,
    stats: Stats,
}

impl Selected {
    pub fn new(engine: &Engine, request: &PageRequest) -> Result<Self> {
        let mut stats = Stats::default();
        let file = engine.store.load(&request.file, &mut stats)?;
        let named = |error: Error| error.in_file(&request.file);
        let leaf = file.footer.find_leaf(&request.column).map_err(named)?;
        file.footer.column_of(leaf).check_readable().map_err(named)?;
        let id = ChunkId { row_group: RowGroupId(request.row_group), leaf };
        file.footer.check_row_group(id.row_group).map_err(named)?;
        let chunk = engine.store.chunks(&file, &[id], &mut stats)?.remove(0);
        let mut pages: Vec<PageId> = request.page_ids.iter().copied().map(PageId).collect();
        pages.sort_unstable();
        pages.dedup();
        chunk.check_ids(&pages).map_err(|error| file.locate(error, id))?;
        let (chunk, rows) = if chunk.map.numbered {
            let starting_in = |&page: &PageId| chunk.map.pages[page.index()].first_row..chunk.map.rows_of(page).end;
            let rows = Vec::from_iter(pages.iter().map(starting_in)).into();
            (chunk, rows)
        } else {
            numbering::rows_starting_in(&file, &chunk, &pages, &engine.settings, &mut stats)?
        };

        let (node, stored) = leaf::isolate(&file.footer, leaf).map_err(|error| file.locate(error, id))?;
        let field = Field::new(
            &request.column,
            leaf::unwrapped_type(stored.data_type())?,
            file.footer.leaf(leaf).max_def_level() > 0,
        );
        let field = if is_uuid(&stored) { as_uuid(field) } else { field };
        let spec = ScanSpec {
            columns: Arc::new(Schema::new(vec![field])),
            paths: vec![vec![stored.name().clone()]],
            pruning: false,
            filter: None,
            output: Output::Rows(vec![0]),
        };
        stats.files_total = 1;
        stats.bytes_total = file.version.size;
        stats.row_groups_total = file.footer.metadata.num_row_groups() as u64;
        stats.row_groups_read = 1;
        let bytes = chunk.map.stored_bytes(&pages);
        let column = StoredColumn { field: stored, node, chunks: vec![chunk], unwrap: leaf::ALL_STRUCTS };
        let unit = Unit {
            file,
            sources: vec![Source::Stored(column)],
            candidates: 0,
            may_match: OnceLock::new(),
            origin: None,
        };
        Ok(Self { unit, spec: Arc::new(spec), rows, bytes, stats })
    }

    pub fn stream(self, engine: Arc<Engine>) -> (SchemaRef, ScanStream) {
        let (schema, scan) = (self.spec.output_schema(), Scan::new(engine, self.spec, self.bytes, 0, false, false));
        let tasks = scan.tasks(0, self.unit, &self.rows, self.bytes, self.stats);
        (schema, scan.events(stream::iter(tasks).map(Ok).boxed()))
    }

    fn on_device(self, engine: &Engine, gpu: &Gpu) -> Result<Pages<DeviceArray>> {
        let Self { unit, spec, rows, bytes, stats } = self;
        let (file, id) = (unit.file.clone(), unit.chunks().next().expect("the only column is stored").id);
        let unsupported =
            |reason| file.locate(Error::unsupported(format!("only the CPU decodes these pages: {reason}")), id);
        if let Route::Cpu(reason) = gpu::route(&spec, &unit) {
            return Err(unsupported(reason));
        }
        let mut pages = Pages { field: plain_schema(&spec.columns).fields()[0].clone(), arrays: Vec::new(), stats };
        let slices = slice::cut(Arc::new(unit), &rows, engine.target(Some(gpu), &spec, bytes));
        for slice in slices.chunks(1).filter(|_| !rows.is_empty()) {
            let decode = |seat: &mut gpu::Seat<'_>| match gpu::run_to_device(
                seat,
                &spec,
                slice,
                &engine.settings,
                &mut pages.stats,
            ) {
                Ok(arrays) => Ok(arrays),
                Err(stop) => Err(unsupported(stop.into_cpu_reason()?)),
            };
            pages.arrays.extend(gpu.with_lane(decode)??);
        }
        file.check_unchanged()?;
        pages.stats.rows_returned = rows.count();
        Ok(pages)
    }
}
