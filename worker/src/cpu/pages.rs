//! Presents loaded pages to the `parquet` crate as a column chunk with holes.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use pagescan_shared::footer::Footer;
use pagescan_shared::ids::{ChunkId, PageId};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::read::LoadedPage;
use crate::unit::Chunk;

thread_local! {
    /// The page that this thread's decoder took last, which its errors do not name.
    pub static LAST_PAGE: Cell<Option<(ChunkId, Option<PageId>)>> = const { Cell::new(None) };
}

enum Slot {
    /// Rows whose pages were not read.
    Hole(usize),
    Loaded(Option<PageId>, PageMetadata),
}

pub struct SparseChunk {
    id: ChunkId,
    numbered: bool,
    slots: VecDeque<Slot>,
    decompressor: SerializedPageReader<Joined>,
}

impl SparseChunk {
    /// `pages` are in order, the dictionary first. Without row numbers, rows count from the first of them.
    pub fn new<'a>(footer: &Footer, chunk: &Chunk, pages: impl Iterator<Item = &'a LoadedPage<Bytes>>) -> Result<Self> {
        let (mut slots, mut joined, mut next_row) = (VecDeque::new(), Joined::default(), 0);
        for page in pages {
            let rows = page.id.filter(|_| chunk.map.numbered).map(|id| chunk.map.rows_of(id));
            if let Some(rows) = &rows {
                slots.extend((rows.start > next_row).then(|| Slot::Hole((rows.start - next_row) as usize)));
                next_row = rows.end;
            }
            let num_rows = rows.map(|rows| (rows.end - rows.start) as usize);
            let metadata =
                PageMetadata { num_rows, num_levels: Some(page.header.values as usize), is_dict: page.id.is_none() };
            slots.push_back(Slot::Loaded(page.id, metadata));
            joined.0.push((joined.len(), page.stored.clone()));
        }
        let stored = footer.chunk(chunk.id);
        let metadata = ColumnChunkMetaData::builder(stored.column_descr_ptr())
            .set_compression(stored.compression())
            .set_total_compressed_size(joined.len() as i64)
            .build()?;
        let decompressor = SerializedPageReader::new(Arc::new(joined), &metadata, 0, None)?;
        Ok(Self { id: chunk.id, numbered: chunk.map.numbered, slots, decompressor })
    }
}

impl PageReader for SparseChunk {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.slots.pop_front() {
            None => Ok(None),
            Some(Slot::Hole(_)) => Err(ParquetError::General("a page holds fewer rows than its index says".into())),
            Some(Slot::Loaded(page, _)) => {
                LAST_PAGE.set(Some((self.id, page)));
                self.decompressor.get_next_page()
            }
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.slots.front().map(|slot| match slot {
            Slot::Hole(rows) => PageMetadata { num_rows: Some(*rows), num_levels: None, is_dict: false },
            Slot::Loaded(_, metadata) => metadata.clone(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        match self.slots.pop_front() {
            Some(Slot::Loaded(..)) => self.decompressor.skip_next_page(),
            _ => Ok(()),
        }
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        Ok(self.numbered || self.slots.is_empty())
    }
}

impl Iterator for SparseChunk {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// Pages end to end, each with its offset.
#[derive(Default)]
struct Joined(Vec<(u64, Bytes)>);

impl Joined {
    fn rest_of_page(&self, offset: u64) -> Bytes {
        let (start, page) = &self.0[self.0.partition_point(|(start, _)| *start <= offset) - 1];
        page.slice((offset - start) as usize..)
    }
}

impl Length for Joined {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, page)| start + page.len() as u64)
    }
}

impl ChunkReader for Joined {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(Cursor::new(self.rest_of_page(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.rest_of_page(start).get_bytes(0, length)
    }
}
