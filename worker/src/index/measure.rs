//! Decodes one chunk, and makes its part of a sidecar.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::PageSummary;
use pagescan_format::rows::RowRanges;
use pagescan_format::sidecar::directory::EncodedChunk;
use pagescan_format::sidecar::filter::FilterBuilder;
use pagescan_format::sidecar::kind::flat_type;
use pagescan_format::sidecar::seal::{SEAL_BYTES, Seals};
use pagescan_format::sidecar::{bounds, record};
use pagescan_protocol::work::{Output, ScanSpec};

use super::summary::Rows;
use crate::metadata::leaf;
use crate::metadata::locate::Locator;
use crate::metadata::parquet_file::ParquetFile;
use crate::metadata::sidecar::identity;
use crate::pages::{Chunk, PageSource, numbering};
use crate::scan::Pipeline;
use crate::scan::compiled_scan::{CompiledScan, Placement};
use crate::scan::size::slice_size;
use crate::storage::Storage;
use crate::task::slice::{self, Slice, SliceSize};
use crate::task::unit::{ColumnSource, StoredColumn, Unit};
use crate::task::{CpuReason, Route};
use crate::{ErrorKind, Result, Stats, gpu};

/// The size of a slice where there is no pipeline to ask.
const WITHOUT_PIPELINE: SliceSize = SliceSize {
    stored_bytes: 8 << 20,
    memory_bytes: 128 << 20,
    row_bytes: 16,
    zstd_scratch: false,
    in_segments: false,
};

pub struct Measurement<'a> {
    pub file: &'a Arc<ParquetFile>,
    pub storage: &'a dyn Storage,
    /// A GPU needs one.
    pub pipeline: Option<&'a Pipeline>,
    pub chunk: ChunkId,
    /// Whether it is to have a membership filter.
    pub lookup: bool,
}

impl Measurement<'_> {
    /// It relies on the pages alone, and on none of the file's statistics or indexes. The entry lacks its hash.
    pub fn run(&self, placement: Placement<'_, '_>, stats: &mut Stats) -> Result<EncodedChunk> {
        let (file, id) = (&**self.file, self.chunk);
        let chunk =
            Chunk::with_map(id, Locator { file, open: &file.open(self.storage)?, chunk: id }.walked_map(stats)?);
        let mut filter = self.lookup.then(FilterBuilder::default);
        let summaries = match flat_type(&file.footer, id.leaf) {
            Some(data_type) => match self.summarize(&chunk, data_type, placement, filter.as_mut(), stats) {
                // The other columns can still be queried.
                Err(error) if error.kind() == ErrorKind::Unsupported && !self.lookup => None,
                summaries => Some(summaries?),
            },
            None => None,
        };
        if !chunk.map.numbered {
            numbering::count_rows(file, &chunk, PageSource::new(self.storage), stats)?;
        }

        let (map, seals) =
            (chunk.numbered_map.get().unwrap_or(&chunk.map), Seals { footer_hash: file.version.footer_hash });
        EncodedChunk::new(id, map, summaries, filter, seals)
    }

    /// The same, with the hash by which a copy of the chunk can be known.
    pub fn run_and_hash(&self, placement: Placement<'_, '_>, stats: &mut Stats) -> Result<EncodedChunk> {
        let mut encoded = self.run(placement, stats)?;
        let record = &encoded.bytes[..(encoded.entry.length - SEAL_BYTES) as usize];
        if let Some(index) = record::decode(record, self.file.footer.rows(self.chunk.row_group)) {
            encoded.entry.content = identity::content(&self.file.open(self.storage)?, &index.map, stats)?;
        }
        Ok(encoded)
    }

    /// A scan of just this chunk.
    fn scan(&self, chunk: &Chunk, data_type: DataType) -> Result<(ScanSpec, Unit)> {
        let footer = &self.file.footer;
        let (column, path) = (footer.column_of(chunk.id.leaf), footer.leaf(chunk.id.leaf).path().parts());
        let (node, field) =
            leaf::struct_field(column, &path[1..]).map_err(|error| self.file.locate(error, chunk.id))?;
        let stored = StoredColumn { field, node, chunks: vec![chunk.clone()], unwrap: path.len() - 1 };
        let spec = ScanSpec {
            columns: Arc::new(Schema::new(vec![Field::new(path.join("."), data_type, true)])),
            paths: vec![path.to_vec()],
            pruning: false,
            filter: None,
            output: Output::Rows(vec![0]),
        };
        Ok((spec, Unit::new(self.file.clone(), vec![ColumnSource::Stored(stored)])))
    }

    fn summarize(
        &self,
        chunk: &Chunk,
        data_type: DataType,
        placement: Placement<'_, '_>,
        mut filter: Option<&mut FilterBuilder>,
        stats: &mut Stats,
    ) -> Result<Vec<PageSummary>> {
        let ((spec, unit), source) = (self.scan(chunk, data_type)?, PageSource::new(self.storage));
        let route = gpu::route(&spec, &unit);
        let mut placement = match (placement, &route) {
            (Placement::Gpu(_), Route::Cpu(reason)) => Placement::Cpu(reason),
            (placement, _) => placement,
        };
        let gpu = match &placement {
            Placement::Gpu(_) => self.pipeline.map_or(Err(CpuReason::NoUsableGpu), Pipeline::gpu),
            Placement::Cpu(reason) => Err((*reason).clone()),
        };
        let sized = |pipeline| slice_size(pipeline, gpu.as_ref().ok().copied(), &spec, [u64::MAX; 2]);
        let (target, rows) = (self.pipeline.map_or(WITHOUT_PIPELINE, sized), RowRanges::from(0..chunk.map.rows));
        let scan = CompiledScan::new(Arc::new(spec), gpu.map(drop));
        let mut pages = vec![PageSummary::default(); chunk.map.pages.len()];
        for slice in slice::cut(Arc::new(unit), &rows, target).iter().filter(|slice| !slice.rows.is_empty()) {
            // A filter needs every value on the host. For bounds alone, only they come back from a GPU.
            if let (Placement::Gpu(permit), None) = (&mut placement, &filter) {
                match gpu::summarize(permit, &scan.spec, slice, source, stats) {
                    Ok(found) => {
                        found.into_iter().for_each(|(page, more)| bounds::merge(&mut pages[page.index()], more));
                        continue;
                    }
                    Err(stop) => drop(stop.into_cpu_reason()?),
                }
            }
            self.on_the_host(&scan, &mut placement, slice, &mut pages, filter.as_deref_mut(), stats)?;
        }
        Ok(pages.into_iter().map(bounds::finish).collect())
    }

    fn on_the_host(
        &self,
        scan: &CompiledScan,
        placement: &mut Placement<'_, '_>,
        slice: &Slice,
        pages: &mut [PageSummary],
        mut filter: Option<&mut FilterBuilder>,
        stats: &mut Stats,
    ) -> Result<()> {
        let (map, mut first) =
            (&slice.unit.chunks().next().expect("the only column is stored").map, slice.rows.span().start);
        for batch in
            scan.run(placement, std::slice::from_ref(slice), &[], true, PageSource::new(self.storage), stats)?
        {
            let end = first + batch.num_rows() as u64;
            for page in map.pages_holding(&(first..end).into()) {
                let held = map.rows_of(page);
                let (start, end) = (held.start.max(first), held.end.min(end));
                let array = batch.column(0).slice((start - first) as usize, (end - start) as usize);
                let hashes = filter.as_mut().map(|filter| filter.of_page(page));
                bounds::merge(&mut pages[page.index()], Rows { array, hashes }.summarize());
            }
            first = end;
        }
        Ok(())
    }
}
