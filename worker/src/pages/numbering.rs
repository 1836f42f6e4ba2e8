//! Pages of a list column that has no offset index. Only their levels tell which rows start in them.

use std::sync::Arc;

use bytes::Bytes;
use pagescan_format::ids::PageId;
use pagescan_format::page::map::PageMap;
use pagescan_format::rows::RowRanges;

use super::chunk::Chunk;
use super::decompress::DecompressedPage;
use super::loaded::{Host, LoadedChunk, LoadedPage};
use super::source::PageSource;
use super::validate::levels::RowStarts;
use crate::metadata::parquet_file::ParquetFile;
use crate::{Error, Result, Stats};

/// A larger chunk is numbered before it is decoded, a few pages at a time, so that it need not be in memory whole.
const MAX_BYTES_AT_ONCE: u64 = 64 << 20;

pub fn starts_of(file: &ParquetFile, chunk: &Chunk, pages: &[LoadedPage<Bytes>]) -> Result<Vec<RowStarts>> {
    let stored = file.footer.chunk(chunk.id);
    let starts = |page: &LoadedPage<Bytes>| {
        let decompressed = DecompressedPage::new(page, stored.compression_codec(), stored.column_descr());
        let starts = decompressed.and_then(|page| page.row_starts(stored.column_descr(), u32::MAX));
        starts.map_err(|error| file.locate(error.in_page(page.id), chunk.id))
    };
    pages.iter().map(starts).collect()
}

/// The map with as many rows as start in its pages.
fn numbered(map: &PageMap, starts: &[RowStarts]) -> PageMap {
    let mut map = PageMap { numbered: true, rows: 0, ..map.clone() };
    for (page, starts) in map.pages.iter_mut().zip(starts) {
        (page.first_row, page.continues) = (map.rows, starts.continues);
        map.rows += u64::from(starts.count);
    }
    map
}

/// Numbers all of a chunk's pages, so that later reads can skip some. `None` if the footer disagrees.
pub fn record(chunk: &Chunk, starts: &[RowStarts]) -> Option<Arc<PageMap>> {
    let map = numbered(&chunk.map, starts);
    let first_row_is_whole = map.pages.first().is_some_and(|first| !first.continues);
    (map.rows == chunk.map.rows && first_row_is_whole).then(|| chunk.numbered_map.get_or_init(|| Arc::new(map)).clone())
}

/// Finds out which rows each page holds, from a few pages at a time.
pub fn count_rows(file: &ParquetFile, chunk: &Chunk, source: PageSource<'_>, stats: &mut Stats) -> Result<()> {
    let bytes = file.footer.chunk(chunk.id).uncompressed_size().max(0) as u64;
    let (loader, mut cost) = (source.loader(file)?, Stats::default());
    let (pages, mut starts) = (Vec::from_iter(chunk.map.ids()), Vec::new());
    for some in pages.chunks(pages.len().div_ceil(1 + (bytes / (MAX_BYTES_AT_ONCE / 8)) as usize).max(1)) {
        starts.extend(starts_of(file, chunk, &loader.data_pages(chunk, some, &mut cost)?)?);
    }
    record(chunk, &starts);
    stats.bytes_read += cost.bytes_read;
    stats.metadata_bytes_read += cost.bytes_read;
    stats.read_requests += cost.read_requests;
    Ok(())
}

/// The chunk with the best map known, which is numbered if the chunk is large and sound.
pub fn with_best_map(file: &ParquetFile, chunk: &Chunk, source: PageSource<'_>, stats: &mut Stats) -> Result<Chunk> {
    let bytes = file.footer.chunk(chunk.id).uncompressed_size().max(0) as u64;
    if !chunk.map.numbered && chunk.numbered_map.get().is_none() && bytes > MAX_BYTES_AT_ONCE {
        count_rows(file, chunk, source, stats)?;
    }
    Ok(Chunk {
        map: chunk.numbered_map.get().filter(|_| !chunk.map.numbered).unwrap_or(&chunk.map).clone(),
        ..chunk.clone()
    })
}

/// Reads these pages, and on from each run of them to the next row start. Returns a chunk that holds all that, with
/// row numbers of its own, and the rows that start in the pages.
pub fn rows_starting_in(
    file: &ParquetFile,
    chunk: &Chunk,
    pages: &[PageId],
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<(Chunk, RowRanges)> {
    let (loader, mut cost) = (source.loader(file)?, Stats::default());
    let mut preloaded = loader.load(&[(chunk, pages.to_vec())], &mut Host, &mut cost)?.remove(0);
    // Any count will do for a page that is not read.
    let mut starts = vec![RowStarts { count: 1, continues: false }; chunk.map.pages.len()];
    for (page, own) in pages.iter().zip(starts_of(file, chunk, &preloaded.pages)?) {
        starts[page.index()] = own;
    }
    let mut in_a_row = false;
    for id in chunk.map.ids() {
        if pages.binary_search(&id).is_ok() {
            in_a_row |= starts[id.index()].count > 0;
        } else if in_a_row {
            let page = loader.data_pages(chunk, &[id], &mut cost)?;
            starts[id.index()] = starts_of(file, chunk, &page)?[0];
            in_a_row = starts[id.index()].count == 0;
            preloaded.pages.extend(page);
        }
    }
    if starts.first().is_some_and(|first| first.continues && first.count > 0) {
        return Err(file.locate(Error::damaged("the page starts within a row").in_page(Some(PageId(0))), chunk.id));
    }
    preloaded.pages.sort_by_key(|page| page.id);
    stats.bytes_read += cost.bytes_read;
    stats.read_requests += cost.read_requests;

    let map = numbered(&chunk.map, &starts);
    let rows_of = |page: &PageId| {
        let first = map.pages[page.index()].first_row;
        first..first + u64::from(starts[page.index()].count)
    };
    let rows = Vec::from_iter(pages.iter().map(rows_of).filter(|rows| !rows.is_empty())).into();
    let preloaded: Option<Arc<LoadedChunk<Bytes>>> = Some(Arc::new(preloaded));
    Ok((Chunk { map: Arc::new(map), preloaded, ..chunk.clone() }, rows))
}
