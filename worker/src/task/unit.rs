//! A work unit bound to its file: where each of the scan's columns comes from.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::FieldRef;
use bytes::Bytes;
use pagescan_error::id_choices;
use pagescan_format::ids::{ChunkId, PageId, RowGroupId};
use pagescan_format::page::map::PageMap;
use pagescan_format::value::Value;
use pagescan_protocol::work::{ScanSpec, WorkUnit};
use parking_lot::Mutex;
use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescriptor, TypePtr};

use crate::metadata::cache::Store;
use crate::metadata::leaf;
use crate::metadata::parquet_file::ParquetFile;
use crate::pages::{LoadedChunk, numbering};
use crate::{Error, Result, Settings, Stats};

#[derive(Clone)]
pub struct Chunk {
    pub id: ChunkId,
    pub map: Arc<PageMap>,
    /// Where to leave a better map for later queries, once a list's levels have given its pages' rows.
    pub learnt: Arc<OnceLock<Arc<PageMap>>>,
    /// Whether the map's only page is really the dictionary, whose entries are to be read as rows.
    pub is_dictionary: bool,
    /// Pages that have been read already. The map then numbers its rows in a way of its own.
    pub held: Option<Arc<LoadedChunk<Bytes>>>,
    /// Pages that have come from the file, and have yet to be reported.
    pub read: Arc<Mutex<Vec<PageId>>>,
}

#[derive(Clone)]
pub struct StoredColumn {
    /// The file's own type, which may be narrower than the table's.
    pub field: FieldRef,
    pub node: TypePtr,
    /// One for each leaf of `node`.
    pub chunks: Vec<Chunk>,
    /// How many structs of one field lie around what the scan wants.
    pub unwrap: usize,
}

pub enum Source {
    Stored(StoredColumn),
    /// A partition's value, or null for a column that the file lacks or the scan does not use.
    Constant(Option<Value>),
}

pub struct Unit {
    pub file: Arc<ParquetFile>,
    /// One for each of the scan's columns.
    pub sources: Vec<Source>,
    /// How many rows pruning has left, where a filter may probe its dictionaries.
    pub candidates: u64,
    /// What its dictionaries say, found out by whichever of its slices runs first.
    pub may_match: OnceLock<Result<bool>>,
    /// The row group's position in its table and in its file, if its reads are to be reported.
    pub origin: Option<(u64, RowGroupId)>,
}

impl Unit {
    pub fn bind(
        store: &Store,
        spec: &ScanSpec,
        work: &WorkUnit,
        settings: &Settings,
        stats: &mut Stats,
    ) -> Result<Self> {
        let file = store.get(&work.file, stats)?;
        let named = |error: Error| error.in_file(&work.file.path);
        file.footer.check_row_group(work.row_group).map_err(named)?;
        if work.rows.span().end > file.footer.rows(work.row_group) {
            return Err(named(Error::invalid("the unit names rows past the end").in_row_group(work.row_group)));
        }

        let used = &spec.filter_columns() | &spec.output_columns();
        let find = |(at, path): (usize, &Vec<String>)| {
            file.footer.find(&work.spellings.of(path)).filter(|_| used.contains(&at))
        };
        let found: Vec<_> = spec.paths.iter().enumerate().map(find).collect();
        let leaves = found.iter().flatten().flat_map(|column| column.leaves());
        let ids: Vec<ChunkId> = leaves.map(|leaf| ChunkId { row_group: work.row_group, leaf }).collect();
        let mut chunks = store.chunks(&file, &ids, stats)?.into_iter();

        let mut sources = Vec::with_capacity(found.len());
        for (at, column) in found.into_iter().enumerate() {
            let Some(column) = column else {
                let value = work.partition.iter().find(|(column, _)| *column == at).map(|(_, value)| value.clone());
                sources.push(Source::Constant(value));
                continue;
            };
            let mut chunks: Vec<Chunk> = chunks.by_ref().take(column.leaves().count()).collect();
            chunks
                .iter()
                .try_for_each(|chunk| check_pages(chunk, work).map_err(|error| file.locate(error, chunk.id)))?;
            // With a filter, it may yet turn out that none of the column is needed.
            for chunk in chunks.iter_mut().filter(|chunk| !chunk.map.numbered && spec.filter.is_none()) {
                *chunk = numbering::ready(&file, chunk, settings, stats)?;
            }
            let (node, field) = match &work.spellings.of(&spec.paths[at])[1..] {
                [] => (column.column.node.clone(), column.column.field.clone()),
                below => leaf::struct_field(column.column, below).map_err(named)?,
            };
            let field = leaf::with_int96_for(spec.columns.field(at).data_type(), field, &file.footer, column.leaves());
            sources.push(Source::Stored(StoredColumn { field, node, chunks, unwrap: spec.paths[at].len() - 1 }));
        }
        Ok(Self {
            file,
            sources,
            candidates: work.rows.count(),
            may_match: OnceLock::new(),
            origin: Some((work.ordinal, work.row_group)),
        })
    }

    pub fn stored(&self, column: usize) -> Option<&StoredColumn> {
        match &self.sources[column] {
            Source::Stored(stored) => Some(stored),
            Source::Constant(_) => None,
        }
    }

    pub fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        (0..self.sources.len()).filter_map(|column| self.stored(column)).flat_map(|stored| &stored.chunks)
    }
}

/// About what a value of this leaf takes when decoded, without the bytes of a string.
pub fn value_bytes(leaf: &ColumnDescriptor) -> u64 {
    match leaf.physical_type() {
        Physical::BOOLEAN | Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::INT96 | Physical::DOUBLE => 8,
        Physical::BYTE_ARRAY => 16,
        Physical::FIXED_LEN_BYTE_ARRAY => leaf.type_length().max(4) as u64,
    }
}

/// Reads are worked out from the unit's rows. They must stay within the pages that it names.
fn check_pages(chunk: &Chunk, work: &WorkUnit) -> Result<()> {
    let Ok(at) = work.pages.binary_search_by_key(&chunk.id.leaf, |(leaf, _)| *leaf) else { return Ok(()) };
    if !chunk.map.is_aligned() {
        return Ok(());
    }
    let named = &work.pages[at].1;
    chunk.check_ids(named)?;
    match chunk.map.pages_holding(&work.rows).into_iter().find(|page| named.binary_search(page).is_err()) {
        Some(page) => Err(Error::damaged("the offset index disagrees with the pages").in_page(Some(page))),
        None => Ok(()),
    }
}

impl Chunk {
    /// The same pages, without a claim about their rows.
    pub fn unnumbered(&self) -> Self {
        Self { map: Arc::new(PageMap { numbered: false, ..PageMap::clone(&self.map) }), ..self.clone() }
    }

    pub fn check_ids(&self, pages: &[PageId]) -> Result<()> {
        let count = self.map.pages.len();
        match pages.iter().find(|page| page.index() >= count) {
            Some(page) => Err(Error::invalid(format!("no page {page}; {}", id_choices(count)))),
            None => Ok(()),
        }
    }
}
