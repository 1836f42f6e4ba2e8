//! A request for chosen pages of one column chunk, run as a scan of one unit.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use futures::{StreamExt, stream};
use pagescan_format::ids::{ChunkId, PageId, RowGroupId};
use pagescan_format::rows::RowRanges;
use pagescan_format::types::{as_uuid, is_uuid, plain_schema};
use pagescan_protocol::api::{Costed, ScanStream};
use pagescan_protocol::work::{Output, ScanSpec};

use super::device_choice::Workload;
use super::pipeline::Pipeline;
use super::size::slice_size;
use super::steps::{Scan, Sizing, Step};
use crate::gpu::{self, DeviceArray, Gpu, Keeper, LanePermit};
use crate::metadata::leaf;
use crate::pages::{Chunk, numbering};
use crate::task::unit::{ColumnSource, StoredColumn, Unit};
use crate::task::{CpuReason, Route, slice};
use crate::{Error, PageRequest, Result, Stats};

/// A request that has been checked against its file.
pub struct PageRead {
    unit: Unit,
    spec: Arc<ScanSpec>,
    rows: RowRanges,
    /// The pages' stored size.
    bytes: u64,
    stats: Stats,
}

impl PageRead {
    pub fn new(pipeline: &Pipeline, request: &PageRequest) -> Result<Self> {
        let mut stats = Stats::default();
        let file = pipeline.metadata.load(&request.file, &mut stats)?;
        let named = |error: Error| error.in_file(&request.file);
        let leaf = file.footer.find_leaf(&request.column).map_err(named)?;
        file.footer.column_of(leaf).check_readable().map_err(named)?;
        let id = ChunkId { row_group: RowGroupId(request.row_group), leaf };
        file.footer.check_row_group(id.row_group).map_err(named)?;
        let chunk = Chunk::new(id, pipeline.metadata.locate(&file, &[id], &mut stats)?.remove(0));
        let mut pages: Vec<PageId> = request.page_ids.iter().copied().map(PageId).collect();
        pages.sort_unstable();
        pages.dedup();
        chunk.check_ids(&pages).map_err(|error| file.locate(error, id))?;
        let (chunk, rows) = if chunk.map.numbered {
            let starting_in = |&page: &PageId| chunk.map.pages[page.index()].first_row..chunk.map.rows_of(page).end;
            let rows = Vec::from_iter(pages.iter().map(starting_in)).into();
            (chunk, rows)
        } else {
            numbering::rows_starting_in(&file, &chunk, &pages, pipeline.pages(), &mut stats)?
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
        let unit = Unit::new(file, vec![ColumnSource::Stored(column)]);
        Ok(Self { unit, spec: Arc::new(spec), rows, bytes, stats })
    }

    /// With a `keeper`, the rows that the GPU makes stay there.
    pub fn stream(self, pipeline: Arc<Pipeline>, keeper: Option<Keeper>) -> (SchemaRef, ScanStream) {
        let (schema, scan) = (
            self.spec.output_schema(),
            Scan::new(pipeline, self.spec, Workload::of_bytes(self.bytes), false, None, Vec::new(), keeper),
        );
        let path = self.unit.file.version.path.clone();
        let tasks = scan.tasks(0, self.unit, &self.rows, Sizing::BytesLeft(self.bytes), self.stats);
        (schema, scan.events(&path, stream::iter(tasks).map(Step::Task).map(Ok).boxed()))
    }

    /// The column, in the layout that callers get.
    pub fn field(&self) -> FieldRef {
        plain_schema(&self.spec.columns).fields()[0].clone()
    }

    /// Call it from the GPU's pool.
    pub fn on_device(self, pipeline: &Pipeline, gpu: &Gpu) -> Result<Costed<Vec<DeviceArray>>> {
        let Self { unit, spec, rows, bytes, mut stats } = self;
        let (file, id) = (unit.file.clone(), unit.chunks().next().expect("the only column is stored").id);
        let unsupported = |reason: CpuReason| {
            file.locate(Error::unsupported(format!("only the CPU decodes these pages: {reason}")), id)
        };
        if let Route::Cpu(reason) = gpu::route(&spec, &unit) {
            return Err(unsupported(reason));
        }
        let (mut arrays, source) = (Vec::new(), pipeline.pages());
        let slices = slice::cut(Arc::new(unit), &rows, slice_size(pipeline, Some(gpu), &spec, [bytes; 2]));
        for slice in slices.chunks(1).filter(|_| !rows.is_empty()) {
            let decode = |permit: &mut LanePermit<'_>| {
                gpu::run_to_device(permit, &spec, slice, source, &mut stats)
                    .or_else(|stop| Err(unsupported(stop.into_cpu_reason()?)))
            };
            arrays.extend(gpu.with_lane(decode)??);
        }
        file.check_unchanged(pipeline.storage())?;
        stats.rows_returned = rows.count();
        Ok((arrays, stats))
    }
}
