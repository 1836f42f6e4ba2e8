//! Decodes one chunk, and makes its part of a sidecar.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema};
use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::PageSummary;
use pagescan_format::rows::RowRanges;
use pagescan_protocol::work::{Output, ScanSpec};

use super::filter::FilterBuilder;
use super::format::{self, Entry, Part, SEAL_BYTES, Seals};
use super::summary::{self, Rows};
use crate::gpu::{self, Route};
use crate::metadata::leaf;
use crate::metadata::locate::Locator;
use crate::metadata::parquet_file::ParquetFile;
use crate::metadata::sidecar::identity;
use crate::pages::numbering;
use crate::scan::compiled::{Job, Place};
use crate::scan::pipeline::Engine;
use crate::storage::local::draft::Encoded;
use crate::task::slice;
use crate::task::slice::{Slice, Target};
use crate::task::unit::{Chunk, Source, StoredColumn, Unit};
use crate::{ErrorKind, Result, Settings, Stats};

/// The size of a slice where there is no engine to ask.
const ALONE: Target = Target { stored_bytes: 8 << 20, memory_bytes: 128 << 20, row_bytes: 16, zstd_scratch: false };

pub struct Measurement<'a> {
    pub file: &'a Arc<ParquetFile>,
    pub settings: &'a Settings,
    /// A GPU needs one.
    pub engine: Option<&'a Engine>,
    pub chunk: ChunkId,
    /// Whether it is to have a membership filter.
    pub lookup: bool,
}

impl Measurement<'_> {
    /// It relies on the pages alone, and on none of the file's statistics or indexes. The entry lacks its hash.
    pub fn run(&self, place: Place<'_, '_>, stats: &mut Stats) -> Result<Encoded> {
        let (file, settings, id) = (&**self.file, self.settings, self.chunk);
        let map = Arc::new(Locator { file, open: &file.open(settings)?, chunk: id }.walked_map(stats)?);
        let chunk = Chunk { id, map, learnt: Arc::default(), is_dictionary: false, held: None, read: Arc::default() };
        let mut filter = self.lookup.then(FilterBuilder::default);
        let summaries = match format::flat_type(&file.footer, id.leaf) {
            Some(data_type) => match self.summarize(&chunk, data_type, place, filter.as_mut(), stats) {
                // The other columns can still be queried.
                Err(error) if error.kind() == ErrorKind::Unsupported && !self.lookup => None,
                summaries => Some(summaries?),
            },
            None => None,
        };
        if !chunk.map.numbered {
            numbering::count_rows(file, &chunk, settings, stats)?;
        }

        let (map, seals) = (chunk.learnt.get().unwrap_or(&chunk.map), Seals { footer_hash: file.version.footer_hash });
        let mut bytes = Vec::new();
        seals.append(Part::Record(id), &format::encode_record(map, summaries)?, &mut bytes);
        let length = bytes.len() as u64;
        let filter = filter.map(|filter| filter.finish(map.pages.len() as u32, id, seals, &mut bytes));
        Ok(Encoded {
            chunk: id,
            entry: Entry { length, filter: filter.unwrap_or_default(), ..Entry::default() },
            bytes,
        })
    }

    /// The same, with the hash by which a copy of the chunk can be known.
    pub fn run_and_hash(&self, place: Place<'_, '_>, stats: &mut Stats) -> Result<Encoded> {
        let mut encoded = self.run(place, stats)?;
        let record = &encoded.bytes[..(encoded.entry.length - SEAL_BYTES) as usize];
        if let Some(index) = format::decode_record(record, self.file.footer.rows(self.chunk.row_group)) {
            encoded.entry.content = identity::content(&self.file.open(self.settings)?, &index.map, stats)?;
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
        Ok((
            spec,
            Unit {
                file: self.file.clone(),
                sources: vec![Source::Stored(stored)],
                candidates: 0,
                may_match: OnceLock::new(),
                origin: None,
            },
        ))
    }

    fn summarize(
        &self,
        chunk: &Chunk,
        data_type: DataType,
        place: Place<'_, '_>,
        mut filter: Option<&mut FilterBuilder>,
        stats: &mut Stats,
    ) -> Result<Vec<PageSummary>> {
        let ((spec, unit), settings) = (self.scan(chunk, data_type)?, self.settings);
        let route = gpu::route(&spec, &unit);
        let mut place = match (place, &route) {
            (Place::Gpu(_), Route::Cpu(reason)) => Place::Cpu(reason),
            (place, _) => place,
        };
        let gpu = self.engine.and_then(|engine| engine.gpu().ok()).filter(|_| matches!(place, Place::Gpu(_)));
        let target = self.engine.map_or(ALONE, |engine| engine.target(gpu, &spec, u64::MAX));
        let rows = RowRanges::from(0..chunk.map.rows);
        let job = Job::new(Arc::new(spec), if gpu.is_some() { Ok(()) } else { Err(String::new()) });
        let mut pages = vec![PageSummary::default(); chunk.map.pages.len()];
        for slice in slice::cut(Arc::new(unit), &rows, target).iter().filter(|slice| !slice.rows.is_empty()) {
            // A filter needs every value on the host. For bounds alone, only they come back from a GPU.
            if let (Place::Gpu(seat), None) = (&mut place, &filter) {
                match gpu::summarize(seat, &job.spec, slice, settings, stats) {
                    Ok(found) => {
                        found.into_iter().for_each(|(page, more)| summary::merge(&mut pages[page.index()], more));
                        continue;
                    }
                    Err(stop) => drop(stop.into_cpu_reason()?),
                }
            }
            self.on_the_host(&job, &mut place, slice, &mut pages, filter.as_deref_mut(), stats)?;
        }
        Ok(pages.into_iter().map(summary::finish).collect())
    }

    fn on_the_host(
        &self,
        job: &Job,
        place: &mut Place<'_, '_>,
        slice: &Slice,
        pages: &mut [PageSummary],
        mut filter: Option<&mut FilterBuilder>,
        stats: &mut Stats,
    ) -> Result<()> {
        let (map, mut first) =
            (&slice.unit.chunks().next().expect("the only column is stored").map, slice.rows.span().start);
        for batch in job.run(place, std::slice::from_ref(slice), &[], true, self.settings, stats)? {
            let end = first + batch.num_rows() as u64;
            for page in map.pages_holding(&(first..end).into()) {
                let held = map.rows_of(page);
                let (start, end) = (held.start.max(first), held.end.min(end));
                let array = batch.column(0).slice((start - first) as usize, (end - start) as usize);
                let hashes = filter.as_mut().map(|filter| filter.of_page(page));
                summary::merge(&mut pages[page.index()], Rows { array, hashes }.summarize());
            }
            first = end;
        }
        Ok(())
    }
}
