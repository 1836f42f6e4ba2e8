//! The primitive: read and decode chosen pages of one column chunk.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use futures::executor::{block_on, block_on_stream};
use futures::{StreamExt, TryFutureExt, stream};
use pagescan_shared::holder::ScanStream;
use pagescan_shared::ids::{ChunkId, PageId, RowGroupId};
use pagescan_shared::ipc::with_layouts;
use pagescan_shared::rows::RowRanges;
use pagescan_shared::types::plain_schema;
use pagescan_shared::work::{Commit, Output, Position, ScanEvent, ScanSpec};

use crate::cpu::split_rows::rows_starting_in;
use crate::engine::Engine;
use crate::files::folder::DataFolder;
use crate::gpu::{self, DeviceArray, Gpu, Route};
use crate::scan::Scan;
use crate::unit::{Source, StoredColumn, Unit};
use crate::{Error, ErrorKind, PageRequest, Result, Settings, Stats, leaf, slice};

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
    pub fn of(worker: &crate::worker::Worker) -> Self {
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
        let (schema, events) = Selected::new(&self.0, request)?.stream(self.0.clone())?;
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
        block_on(
            self.0.gpu().map_err(no_gpu)?.pool.run(move || selected.on_device(&engine, engine.gpu().map_err(no_gpu)?)),
        )
    }
}

/// A request that has been checked against its file.
pub struct Selected {
    unit: Unit,
    spec: Arc<ScanSpec>,
    /// Sorted and distinct.
    pages: Vec<PageId>,
    field: FieldRef,
    stats: Stats,
}

impl Selected {
    pub fn new(engine: &Engine, request: &PageRequest) -> Result<Self> {
        let mut stats = Stats::default();
        let file = engine.store.load(&request.file, &mut stats)?;
        let named = |error: Error| error.in_file(&request.file);
        let leaf = file.footer.find_leaf(&request.column).map_err(named)?;
        let id = ChunkId { row_group: RowGroupId(request.row_group), leaf };
        file.footer.check_row_group(id.row_group).map_err(named)?;
        let chunk = engine.store.chunks(&file, &[id], &mut stats)?.remove(0);
        let chunk = if chunk.map.is_aligned() { chunk } else { chunk.unnumbered() };
        let mut pages: Vec<PageId> = request.page_ids.iter().copied().map(PageId).collect();
        pages.sort_unstable();
        pages.dedup();
        chunk.check_ids(&pages).map_err(|error| file.locate(error, id))?;

        let (node, stored) = leaf::isolate(&file.footer, leaf).map_err(|error| file.locate(error, id))?;
        let field = Field::new(
            &request.column,
            leaf::unwrapped_type(stored.data_type())?,
            file.footer.leaf(leaf).max_def_level() > 0,
        );
        let spec = ScanSpec {
            columns: Arc::new(Schema::new(vec![stored.clone()])),
            paths: vec![vec![stored.name().clone()]],
            pruning: false,
            filter: None,
            output: Output::Rows(vec![0]),
        };
        stats.files_total = 1;
        stats.bytes_total = file.version.size;
        stats.row_groups_total = file.footer.metadata.num_row_groups() as u64;
        stats.row_groups_read = 1;
        let sources = vec![Source::Stored(StoredColumn { field: stored, node, chunks: vec![chunk], unwrap: false })];
        Ok(Self {
            unit: Unit { file, sources, may_match: OnceLock::new() },
            spec: Arc::new(spec),
            pages,
            field: Arc::new(field),
            stats,
        })
    }

    fn column(&self) -> &StoredColumn {
        self.unit.stored(0).expect("the only column is stored")
    }

    /// The pages' rows and stored bytes.
    fn extent(&self) -> (RowRanges, u64) {
        let map = &self.column().chunks[0].map;
        (self.pages.iter().map(|&page| map.rows_of(page)).collect::<Vec<_>>().into(), map.stored_bytes(&self.pages))
    }

    pub fn stream(self, engine: Arc<Engine>) -> Result<(SchemaRef, ScanStream)> {
        let schema = Arc::new(Schema::new(vec![self.field.clone()]));
        let events = if self.column().chunks[0].map.numbered {
            let (rows, bytes) = self.extent();
            let scan = Scan::new(engine, self.spec, bytes, 0, false);
            let tasks = scan.tasks(0, self.unit, &rows, bytes, self.stats);
            scan.events(stream::iter(tasks).map(Ok).boxed())
        } else {
            let settings = engine.settings.clone();
            let events = engine.cpu_pool.run(move || self.unnumbered(&settings));
            events.map_ok(|events| stream::iter(events).map(Ok)).try_flatten_stream().boxed()
        };
        let batch_schema = schema.clone();
        let unwrapped = events.map(move |event| match event? {
            ScanEvent::Batch(batch) => {
                Ok(ScanEvent::Batch(RecordBatch::try_new(batch_schema.clone(), vec![leaf::unwrap(batch.column(0))?])?))
            }
            commit => Ok(commit),
        });
        Ok((schema, unwrapped.boxed()))
    }

    fn unnumbered(self, settings: &Settings) -> Result<Vec<ScanEvent>> {
        let (mut events, mut stats) = (Vec::new(), self.stats.clone());
        for run in self.pages.chunk_by(|left, right| left.0 + 1 == right.0) {
            for array in rows_starting_in(&self.unit.file, self.column(), run, settings, &mut stats)? {
                stats.rows_returned += array.len() as u64;
                events.push(ScanEvent::Batch(RecordBatch::try_new(self.spec.columns.clone(), vec![array])?));
            }
        }
        self.unit.file.check_unchanged()?;
        stats.decoded_on_cpu(stats.pages_read, "nested column");
        events.push(ScanEvent::Commit(Commit { next: Position { unit: 1, row: 0 }, stats }));
        Ok(events)
    }

    fn on_device(self, engine: &Engine, gpu: &Gpu) -> Result<Pages<DeviceArray>> {
        let ((rows, bytes), file, id) = (self.extent(), self.unit.file.clone(), self.column().chunks[0].id);
        let unsupported =
            |reason| file.locate(Error::unsupported(format!("only the CPU decodes these pages: {reason}")), id);
        if let Route::Cpu(reason) = gpu::route(gpu, &self.spec, &self.unit) {
            return Err(unsupported(reason));
        }
        let mut pages = Pages {
            field: plain_schema(&Schema::new(vec![self.field])).fields()[0].clone(),
            arrays: Vec::new(),
            stats: self.stats,
        };
        let slices = slice::cut(Arc::new(self.unit), &rows, engine.target(Some(gpu), &self.spec, bytes));
        for slice in slices.chunks(1).filter(|_| !rows.is_empty()) {
            match gpu
                .with_lane(|seat| gpu::run_to_device(seat, &self.spec, slice, &engine.settings, &mut pages.stats))?
            {
                Ok(arrays) => pages.arrays.extend(arrays),
                Err(stop) => return Err(unsupported(stop.into_cpu_reason()?)),
            }
        }
        file.check_unchanged()?;
        pages.stats.rows_returned = rows.count();
        Ok(pages)
    }
}
