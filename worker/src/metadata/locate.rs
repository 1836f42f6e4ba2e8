//! Finds a chunk's pages, from its offset index or by walking their headers.

use bytes::Bytes;
use pagescan_format::ids::{ByteRange, ChunkId, LeafId, PageId, RowGroupId};
use pagescan_format::page::header::{PageHeader, PageKind};
use pagescan_format::page::index::{PageBounds, parse_column_index, parse_offset_index};
use pagescan_format::page::map::{PageLocation, PageMap};

use super::parquet_file::{MAGIC, ParquetFile};
use crate::encryption::Module;
use crate::storage::OpenFile;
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
    /// A scan can do without an index or a bloom filter, so a damaged one counts as absent.
    pub fn unless_damaged<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome.map_err(|error| self.file.locate(error, self.chunk)) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("scanning without some metadata: {error}");
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn index<T>(
        &self,
        module: Module,
        (offset, length): (Option<i64>, Option<i32>),
        parse: impl FnOnce(&Bytes) -> Result<T>,
        stats: &mut Stats,
    ) -> Result<Option<T>> {
        let Some(range) = offset.zip(length).and_then(|(at, length)| ByteRange::from_stored(at, length.into())) else {
            return Ok(None);
        };
        let cipher = self.file.cipher(self.chunk)?;
        self.unless_damaged(self.open.read_metadata(range, stats).and_then(|stored| match cipher {
            Some(cipher) => parse(&cipher.open(module, &stored)?),
            None => parse(&stored),
        }))
    }

    pub fn indexed_map(&self, stats: &mut Stats) -> Result<Option<PageMap>> {
        let footer = &self.file.footer;
        let chunk = footer.chunk(self.chunk);
        let place = (chunk.offset_index_offset(), chunk.offset_index_length());
        let Some(pages) = self.index(Module::OffsetIndex, place, |bytes| parse_offset_index(bytes), stats)? else {
            return Ok(None);
        };
        let bytes = footer.chunk_bytes(self.chunk).map_err(|error| self.file.locate(error, self.chunk))?;
        Ok(PageMap::from_offset_index(pages, bytes, footer.rows(self.chunk.row_group)))
    }

    pub fn page_bounds(&self, pages: usize, stats: &mut Stats) -> Result<Option<Vec<PageBounds>>> {
        let chunk = self.file.footer.chunk(self.chunk);
        let place = (chunk.column_index_offset(), chunk.column_index_length());
        let bounds = self.index(Module::ColumnIndex, place, parse_column_index, stats)?;
        Ok(bounds.filter(|bounds| bounds.len() == pages))
    }

    pub fn walked_map(&self, stats: &mut Stats) -> Result<PageMap> {
        let mut map = PageMap { dictionary: None, pages: Vec::new(), rows: 0, numbered: true, all_coded: true };
        let mut values = 0;
        self.walk(stats, |bytes, header| {
            if header.is_data() {
                map.pages.push(PageLocation { bytes, first_row: values, continues: false });
                map.all_coded &= header.encoding.uses_dictionary();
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

    /// Reads the pages' headers, from the last, which is the likeliest to have fallen back to another encoding.
    pub fn uses_only_its_dictionary(&self, map: &PageMap, stats: &mut Stats) -> Result<bool> {
        for (at, page) in map.pages.iter().enumerate().rev() {
            let header = self.header_at(page.bytes.offset, Some(PageId(at as u32)), &mut Bytes::new(), stats)?;
            if !header.is_data() || !header.encoding.uses_dictionary() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Visits the dictionary and data pages in order. It ends by counting values, not bytes, since some
    /// writers leave headers out of the chunk's size.
    pub fn walk(&self, stats: &mut Stats, mut visit: impl FnMut(ByteRange, PageHeader)) -> Result<()> {
        self.walk_from_footer(stats, true, &mut visit).map(drop)
    }

    /// Returns where the last page ends. Only with `search` does it look for an unlisted dictionary.
    fn walk_from_footer(
        &self,
        stats: &mut Stats,
        search: bool,
        visit: &mut dyn FnMut(ByteRange, PageHeader),
    ) -> Result<u64> {
        // The footer has no true counts for a chunk whose key is missing.
        self.file.cipher(self.chunk)?;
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
            let header = self.header_at(offset, Some(PageId(pages)), &mut ahead, stats).map_err(here)?;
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
                    if search && offset == start && header.encoding.uses_dictionary() {
                        self.unlisted_dictionary(start, stats)?
                            .into_iter()
                            .for_each(|(bytes, header)| visit(bytes, header));
                    }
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
        Ok(offset)
    }

    /// A dictionary that the footer does not point to ends where the data pages start. It may begin at the
    /// chunk's deprecated `file_offset`, or where the chunk before it ends.
    fn unlisted_dictionary(&self, end: u64, stats: &mut Stats) -> Result<Option<(ByteRange, PageHeader)>> {
        let footer = &self.file.footer;
        let ChunkId { row_group, leaf } = self.chunk;
        let previous = match (row_group.0.checked_sub(1), leaf.0.checked_sub(1)) {
            (_, Some(leaf)) => Some(ChunkId { row_group, leaf: LeafId(leaf) }),
            (Some(group), None) => {
                let leaves = footer.metadata.file_metadata().schema_descr().num_columns() as u32;
                Some(ChunkId { row_group: RowGroupId(group), leaf: LeafId(leaves - 1) })
            }
            (None, None) => None,
        };
        let mut starts = vec![footer.chunk(self.chunk).file_offset() as u64];
        match previous {
            None => starts.push(MAGIC.len() as u64),
            // Its own stated range is no guide, since it may lack a dictionary's offset too.
            Some(chunk) => {
                starts.extend(Locator { chunk, ..*self }.walk_from_footer(stats, false, &mut |_, _| ()).ok())
            }
        }
        for offset in starts.into_iter().filter(|offset| (MAGIC.len() as u64..end).contains(offset)) {
            match self.header_at(offset, None, &mut Bytes::new(), stats) {
                Ok(header) if header.kind == PageKind::Dictionary && offset + header.stored_bytes() == end => {
                    return Ok(Some((ByteRange { offset, length: end - offset }, header)));
                }
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    /// `ahead` holds bytes already read from `offset` on. `page` is the one expected there, for its cipher.
    fn header_at(&self, offset: u64, page: Option<PageId>, ahead: &mut Bytes, stats: &mut Stats) -> Result<PageHeader> {
        let most = self.file.footer_offset().saturating_sub(offset).min(LONGEST_HEADER);
        loop {
            if let Some(header) = self.file.parse_header(self.chunk, page, ahead)? {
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
