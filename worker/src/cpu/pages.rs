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

use arrow::datatypes::{DataType, TimeUnit};
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::schema::types::ColumnDescPtr;

use super::levels::{RowStarts, row_starts};
use super::{int96, snappy};
use crate::read::LoadedPage;
use crate::unit::Chunk;

thread_local! {
    /// The page that this thread's decoder took last, which its errors do not name.
    pub static LAST_PAGE: Cell<Option<(ChunkId, Option<PageId>)>> = const { Cell::new(None) };
}

enum Slot {
    /// Rows whose pages were not read.
    Hole(usize),
    /// With its size when decompressed.
    Loaded(Option<PageId>, PageMetadata, usize),
}

pub struct SparseChunk {
    id: ChunkId,
    aligned: bool,
    is_dictionary: bool,
    is_snappy: bool,
    int96_as_nanoseconds: bool,
    descriptor: ColumnDescPtr,
    slots: VecDeque<Slot>,
    decompressor: SerializedPageReader<Joined>,
}

impl SparseChunk {
    /// `pages` are in order, the dictionary first. Without row numbers, rows count from the first of them.
    pub fn new<'a>(footer: &Footer, chunk: &Chunk, pages: impl Iterator<Item = &'a LoadedPage<Bytes>>) -> Result<Self> {
        let aligned = chunk.map.is_aligned();
        let (mut slots, mut joined, mut next_row) = (VecDeque::new(), Joined::default(), 0);
        for page in pages {
            let rows = page.id.filter(|_| chunk.map.numbered).map(|id| chunk.map.rows_of(id));
            if let Some(rows) = &rows {
                slots.extend((rows.start > next_row).then(|| Slot::Hole((rows.start - next_row) as usize)));
                next_row = rows.end;
            }
            let num_rows = rows.filter(|_| aligned).map(|rows| (rows.end - rows.start) as usize);
            let metadata =
                PageMetadata { num_rows, num_levels: Some(page.header.values as usize), is_dict: page.id.is_none() };
            slots.push_back(Slot::Loaded(page.id, metadata, page.header.uncompressed_bytes as usize));
            joined.0.push((joined.len(), page.stored.clone()));
        }
        let stored = footer.chunk(chunk.id);
        let is_snappy = stored.compression() == Compression::SNAPPY;
        let metadata = ColumnChunkMetaData::builder(stored.column_descr_ptr())
            .set_compression(if is_snappy { Compression::UNCOMPRESSED } else { stored.compression() })
            .set_total_compressed_size(joined.len() as i64)
            .build()?;
        let decompressor = SerializedPageReader::new(Arc::new(joined), &metadata, 0, None)?;
        let (is_dictionary, descriptor) = (chunk.is_dictionary, stored.column_descr_ptr());
        let coarse = matches!(footer.column_of(chunk.id.leaf).field.data_type(), DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond);
        let int96_as_nanoseconds = stored.column_type() == Physical::INT96 && !coarse;
        Ok(Self {
            id: chunk.id,
            aligned,
            int96_as_nanoseconds,
            is_dictionary,
            is_snappy,
            descriptor,
            slots,
            decompressor,
        })
    }

    fn present(&self, mut page: Page, bytes: usize) -> Result<Page> {
        if self.is_snappy {
            decompress_snappy(&mut page, bytes)?;
        }
        if self.int96_as_nanoseconds {
            int96::check(&page, &self.descriptor)?;
        }
        let max_repetition = self.descriptor.max_rep_level();
        match page {
            Page::DictionaryPage { buf, num_values, .. } if self.is_dictionary => {
                Ok(as_data_page(&buf, num_values, self.descriptor.max_def_level()))
            }
            _ if self.aligned && max_repetition > 0 && page.is_data_page() => {
                match row_starts(&page, max_repetition, 1) {
                    Ok(RowStarts { first_level: Some(1..), .. }) => {
                        Err(ParquetError::General("the page starts within a row".into()))
                    }
                    _ => Ok(page),
                }
            }
            _ => Ok(page),
        }
    }
}

/// The loader has checked that a V2 page's levels lie within it.
fn decompress_snappy(page: &mut Page, bytes: usize) -> Result<()> {
    let (body, level_bytes) = match page {
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        Page::DataPageV2 { buf, rep_levels_byte_len: repetition, def_levels_byte_len: definition, .. } => {
            (buf, (*repetition + *definition) as usize)
        }
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
    };
    let (levels, stream) = body.split_at(level_bytes);
    let whole = if bytes == level_bytes {
        Some(levels.to_vec())
    } else {
        snappy::decompress(levels, stream, bytes - level_bytes)
    };
    *body = whole.ok_or_else(|| ParquetError::General("its Snappy stream is invalid".into()))?.into();
    Ok(())
}

/// A dictionary's entries as a V2 page in which none is null.
fn as_data_page(entries: &[u8], count: u32, max_level: i16) -> Page {
    let mut levels = Vec::new();
    if max_level > 0 {
        // One run, whose length is a varint of five bytes however small it is.
        let header = u64::from(count) << 1;
        levels.extend((0..5).map(|at| (header >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 }));
        levels.extend(&max_level.to_le_bytes()[..1 + usize::from(max_level > 255)]);
    }
    Page::DataPageV2 {
        buf: [&levels, entries].concat().into(),
        num_values: count,
        encoding: Encoding::PLAIN,
        num_nulls: 0,
        num_rows: count,
        def_levels_byte_len: levels.len() as u32,
        rep_levels_byte_len: 0,
        is_compressed: false,
        statistics: None,
    }
}

impl PageReader for SparseChunk {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.slots.pop_front() {
            None => Ok(None),
            Some(Slot::Hole(_)) => Err(ParquetError::General("a page holds fewer rows than its index says".into())),
            Some(Slot::Loaded(page, _, bytes)) => {
                LAST_PAGE.set(Some((self.id, page)));
                self.decompressor.get_next_page()?.map(|page| self.present(page, bytes)).transpose()
            }
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.slots.front().map(|slot| match slot {
            Slot::Hole(rows) => PageMetadata { num_rows: Some(*rows), num_levels: None, is_dict: false },
            Slot::Loaded(_, metadata, _) => metadata.clone(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        match self.slots.pop_front() {
            Some(Slot::Loaded(..)) => self.decompressor.skip_next_page(),
            _ => Ok(()),
        }
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        Ok(self.aligned || self.slots.is_empty())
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
