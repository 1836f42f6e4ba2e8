//! A work unit bound to its file: where each of the scan's columns comes from.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use pagescan_shared::error::id_choices;
use pagescan_shared::ids::{ChunkId, PageId};
use pagescan_shared::page_map::PageMap;
use pagescan_shared::value::Value;
use pagescan_shared::work::{ScanSpec, WorkUnit};
use parquet::schema::types::TypePtr;

use crate::files::parquet_file::ParquetFile;
use crate::files::store::Store;
use crate::{Error, Result, Stats};

pub struct Chunk {
    pub id: ChunkId,
    pub map: Arc<PageMap>,
}

pub struct StoredColumn {
    /// The file's own type, which may be narrower than the table's.
    pub field: FieldRef,
    pub node: TypePtr,
    /// One for each leaf of `node`.
    pub chunks: Vec<Chunk>,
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
}

impl Unit {
    pub fn bind(store: &Store, spec: &ScanSpec, work: &WorkUnit, stats: &mut Stats) -> Result<Self> {
        let file = store.get(&work.file, stats)?;
        let named = |error: Error| error.in_file(&work.file.path);
        file.footer.check_row_group(work.row_group).map_err(named)?;
        if work.rows.span().end > file.footer.rows(work.row_group) {
            return Err(named(Error::invalid("the unit names rows past the end").in_row_group(work.row_group)));
        }

        let used = &spec.filter_columns() | &spec.output_columns();
        let fields = spec.columns.fields().iter().enumerate();
        let found = fields.map(|(at, field)| file.footer.column(field.name()).filter(|_| used.contains(&at)));
        let found: Vec<_> = found.collect();
        let leaves = found.iter().flatten().flat_map(|column| column.leaves());
        let ids: Vec<ChunkId> = leaves.map(|leaf| ChunkId { row_group: work.row_group, leaf }).collect();
        let maps = store.maps(&file, &ids, stats)?;
        let mut chunks = ids.into_iter().zip(maps).map(|(id, map)| Chunk { id, map });

        let mut sources = Vec::with_capacity(found.len());
        for (at, column) in found.into_iter().enumerate() {
            let Some(column) = column else {
                let value = work.partition.iter().find(|(column, _)| *column == at).map(|(_, value)| value.clone());
                sources.push(Source::Constant(value));
                continue;
            };
            let chunks: Vec<Chunk> = chunks.by_ref().take(column.leaves().count()).collect();
            chunks
                .iter()
                .try_for_each(|chunk| check_pages(chunk, work).map_err(|error| file.locate(error, chunk.id)))?;
            sources.push(Source::Stored(StoredColumn {
                field: column.field.clone(),
                node: column.node.clone(),
                chunks,
            }));
        }
        Ok(Self { file, sources })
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

/// Reads are worked out from the unit's rows. They must stay within the pages that it names.
fn check_pages(chunk: &Chunk, work: &WorkUnit) -> Result<()> {
    let Ok(at) = work.pages.binary_search_by_key(&chunk.id.leaf, |(leaf, _)| *leaf) else { return Ok(()) };
    let named = &work.pages[at].1;
    chunk.check_ids(named)?;
    match chunk.map.pages_holding(&work.rows).into_iter().find(|page| named.binary_search(page).is_err()) {
        Some(page) => Err(Error::damaged("the offset index disagrees with the pages").in_page(Some(page))),
        None => Ok(()),
    }
}

impl Chunk {
    pub fn check_ids(&self, pages: &[PageId]) -> Result<()> {
        let count = self.map.pages.len();
        match pages.iter().find(|page| page.index() >= count) {
            Some(page) => Err(Error::invalid(format!("no page {page}; {}", id_choices(count)))),
            None => Ok(()),
        }
    }
}
