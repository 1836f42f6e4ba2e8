//! Finds a chunk's pages, from its offset index or by walking their headers.

use bytes::Bytes;
use pagescan_shared::ids::{ByteRange, ChunkId, PageId};
use pagescan_shared::page_header::{PageHeader, PageKind};
use pagescan_shared::page_index::{PageBounds, parse_column_index, parse_offset_index};
use pagescan_shared::page_map::{PageLocation, PageMap};

use super::open::OpenFile;
use super::parquet_file::ParquetFile;
use crate::{Error, ErrorKind, Result, Stats};

/// Most headers are under 100 bytes. Those with statistics of long strings take more reads.
const FIRST_HEADER_READ: u64 = 512;
const LONGEST_HEADER: u64 = 16 << 20;

/// One chunk of an open file.
pub struct Locator<'a> {
    pub file: &'a ParquetFile,
    pub open: &'a OpenFile,
    pub chunk: ChunkId,
}

impl Locator<'_> {
    /// Reads and parses an index. A scan can do without one, so a damaged one counts as absent.
    fn index<T>(
        &self,
        (offset, length): (Option<i64>, Option<i32>),
        parse: impl FnOnce(&Bytes) -> Result<T>,
        stats: &mut Stats,
    ) -> Result<Option<T>> {
        let Some(range) = offset.zip(length).and_then(|(at, length)| ByteRange::from_stored(at, length.into())) else {
            return Ok(None);
        };
        let parsed = self.open.read_metadata(range, stats).and_then(|bytes| parse(&bytes));
        match parsed.map_err(|error| self.file.locate(error, self.chunk)) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("ignoring a page index: {error}");
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn indexed_map(&self, stats: &mut Stats) -> Result<Option<PageMap>> {
        let footer = &self.file.footer;
        let chunk = footer.chunk(self.chunk);
        let place = (chunk.offset_index_offset(), chunk.offset_index_length());
        let Some(pages) = self.index(place, |bytes| parse_offset_index(bytes), stats)? else { return Ok(None) };
        let bytes = footer.chunk_bytes(self.chunk).map_err(|error| self.file.locate(error, self.chunk))?;
        Ok(PageMap::from_offset_index(pages, bytes, footer.rows(self.chunk.row_group)))
    }

    pub fn page_bounds(&self, pages: usize, stats: &mut Stats) -> Result<Option<Vec<PageBounds>>> {
        let chunk = self.file.footer.chunk(self.chunk);
        let bounds =
            self.index((chunk.column_index_offset(), chunk.column_index_length()), parse_column_index, stats)?;
        Ok(bounds.filter(|bounds| bounds.len() == pages))
    }

    pub fn walked_map(&self, stats: &mut Stats) -> Result<PageMap> {
        let mut map = PageMap { dictionary: None, pages: Vec::new(), rows: 0, numbered: true };
        let mut values = 0;
        self.walk(stats, |bytes, header| {
            if header.is_data() {
                map.pages.push(PageLocation { bytes, first_row: values });
                values += u64::from(header.values);
            } else {
                map.dictionary = Some(bytes);
            }
        })?;
        map.rows = self.file.footer.rows(self.chunk.row_group);
        // A list's pages count values, not rows, and old writers split rows across pages even in V2.
        map.numbered = self.file.footer.leaf(self.chunk.leaf).max_rep_level() == 0 || map.pages.len() == 1;
        Ok(map)
    }

    /// Visits the dictionary and data pages in order. It ends by counting values, not bytes, since some
    /// writers leave headers out of the chunk's size.
    pub fn walk(&self, stats: &mut Stats, mut visit: impl FnMut(ByteRange, PageHeader)) -> Result<()> {
        let footer = &self.file.footer;
        let located = |error| self.file.locate(error, self.chunk);
        let expected = match footer.leaf(self.chunk.leaf).max_rep_level() {
            0 => footer.rows(self.chunk.row_group),
            _ => footer.chunk(self.chunk).num_values().max(0) as u64,
        };
        let start = footer.chunk_bytes(self.chunk).map_err(located)?.offset;
        let (mut offset, mut values, mut pages, mut ahead) = (start, 0, 0, Bytes::new());
        while values < expected {
            let here = |error: Error| located(error.in_page(Some(PageId(pages))));
            let header = self.header_at(offset, &mut ahead, stats).map_err(here)?;
            let bytes = ByteRange { offset, length: header.stored_bytes() };
            if bytes.end() > self.file.footer_offset() {
                return Err(here(Error::damaged("the page runs into the footer")));
            }
            match header.kind {
                PageKind::Other => {}
                PageKind::Dictionary if offset == start => visit(bytes, header),
                PageKind::Dictionary => {
                    return Err(here(Error::damaged(format!("the pages end after {values} of {expected} values"))));
                }
                _ => {
                    values += u64::from(header.values);
                    pages += 1;
                    visit(bytes, header);
                }
            }
            offset = bytes.end();
            ahead = ahead.slice(ahead.len().min(bytes.length as usize)..);
        }
        if values > expected {
            return Err(located(Error::damaged(format!(
                "the pages hold {values} values, and the footer says {expected}"
            ))));
        }
        Ok(())
    }

    /// `ahead` holds bytes already read from `offset` on.
    fn header_at(&self, offset: u64, ahead: &mut Bytes, stats: &mut Stats) -> Result<PageHeader> {
        let most = self.file.footer_offset().saturating_sub(offset).min(LONGEST_HEADER);
        loop {
            if let Some(header) = PageHeader::parse(ahead)? {
                return Ok(header);
            }
            let held = ahead.len() as u64;
            if held >= most {
                return Err(Error::damaged("the page header is cut short"));
            }
            let length = (held * 8).max(FIRST_HEADER_READ).min(most);
            *ahead = self.open.read_metadata(ByteRange { offset, length }, stats)?;
        }
    }
}
