//! Pages of a list column that has no offset index. Only their levels tell which rows start in them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::Bytes;
use pagescan_shared::ids::PageId;
use pagescan_shared::page_map::PageMap;

use super::decode::{blame_last_page, decode};
use super::levels::{RowStarts, row_starts};
use super::pages::SparseChunk;
use crate::files::parquet_file::ParquetFile;
use crate::read::{Host, LoadedChunk, LoadedPage, Loader};
use crate::unit::{Chunk, StoredColumn};
use crate::{Result, Settings, Stats};

/// The rows that start in these consecutive pages. It reads on to the next row start, to finish the last.
pub fn rows_starting_in(
    file: &ParquetFile,
    column: &StoredColumn,
    run: &[PageId],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<ArrayRef>> {
    let (chunk, loader) = (&column.chunks[0], Loader::new(file, settings)?);
    let starts_in = |page: &LoadedPage<Bytes>| starts_in(file, column, chunk, page);
    let mut loaded: LoadedChunk<Bytes> = loader.load(&[(chunk, run.to_vec())], &mut Host, stats)?.remove(0);
    let starts = loaded.pages.iter().map(starts_in).collect::<Result<Vec<_>>>()?;
    let rows: u64 = starts.iter().map(|page| page.count).sum();
    if rows == 0 {
        return Ok(Vec::new());
    }
    for next in chunk.map.ids().skip(run[run.len() - 1].index() + 1) {
        let more = loader.load(&[(chunk, vec![next])], &mut Host, stats)?.remove(0);
        let finishes = starts_in(&more.pages[0])?.count > 0;
        loaded.dictionary = loaded.dictionary.or(more.dictionary);
        loaded.pages.extend(more.pages);
        if finishes {
            break;
        }
    }
    // The decoder counts the tail of an earlier row as a row.
    let tail = u64::from(starts.iter().find_map(|page| page.first_level) != Some(0));
    decode(file, column, &[loaded], &(tail..tail + rows).into())
}

fn starts_in(file: &ParquetFile, column: &StoredColumn, chunk: &Chunk, page: &LoadedPage<Bytes>) -> Result<RowStarts> {
    blame_last_page(file, column, || {
        let page = SparseChunk::new(&file.footer, chunk, std::iter::once(page))?.next().transpose()?;
        page.map_or(Ok(RowStarts::default()), |page| {
            row_starts(&page, file.footer.leaf(chunk.id.leaf).max_rep_level(), u32::MAX)
        })
    })
}

/// Numbers a chunk's pages while all of them are at hand, so that later reads can skip some.
pub fn learn_rows(file: &ParquetFile, column: &StoredColumn, chunk: &Chunk, loaded: &LoadedChunk<Bytes>) {
    let (mut map, mut rows) = (PageMap { numbered: true, ..PageMap::clone(&chunk.map) }, 0);
    for (location, page) in map.pages.iter_mut().zip(&loaded.pages) {
        // The decoder reports damage. Here it only means that nothing is learnt.
        let Ok(starts) = starts_in(file, column, chunk, page) else { return };
        (location.first_row, location.continues) = (rows, starts.first_level != Some(0));
        rows += starts.count;
    }
    if rows == map.rows && map.pages.first().is_some_and(|first| !first.continues) {
        _ = chunk.learnt.set(Arc::new(map));
    }
}
