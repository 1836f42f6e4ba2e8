//! Presents loaded pages to the `parquet` crate as a column chunk with holes.

use std::cell::Cell;
use std::collections::VecDeque;

use arrow::datatypes::{DataType, TimeUnit};
use bytes::Bytes;
use pagescan_format::footer::Footer;
use pagescan_format::ids::{ChunkId, PageId};
use pagescan_format::page::header::{Encoding, PageKind};
use parquet::basic::{CompressionCodec, Encoding as Known, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use parquet::schema::types::ColumnDescPtr;

use crate::pages::decompress::DecompressedPage;
use crate::pages::{Chunk, LoadedPage, run_header};
use crate::{Error, Result};

thread_local! {
    /// The page that this thread's decoder took last, which its errors do not name.
    pub static LAST_PAGE: Cell<Option<(ChunkId, Option<PageId>)>> = const { Cell::new(None) };
    /// Why that page was kept from the decoder, which would pass on no more than the words.
    pub static REFUSAL: Cell<Option<Error>> = const { Cell::new(None) };
}

enum Slot {
    /// Rows whose pages were not read.
    Hole(usize),
    Loaded(LoadedPage<Bytes>, PageMetadata),
}

pub struct SparseChunk {
    id: ChunkId,
    aligned: bool,
    is_dictionary: bool,
    int96_as_nanoseconds: bool,
    /// The decoder takes a leaf of this type for INT32, whatever it is stored as.
    is_null_type: bool,
    codec: CompressionCodec,
    leaf: ColumnDescPtr,
    /// Empty outside lists.
    floors: Vec<u32>,
    slots: VecDeque<Slot>,
}

impl SparseChunk {
    /// `pages` are in order, the dictionary first. Without row numbers, rows count from the first of them.
    pub fn new<'a>(
        footer: &Footer,
        chunk: &Chunk,
        data_type: &DataType,
        pages: impl Iterator<Item = &'a LoadedPage<Bytes>>,
    ) -> Self {
        let aligned = chunk.map.is_aligned();
        let (mut slots, mut next_row) = (VecDeque::new(), 0);
        for page in pages {
            let rows = page.id.filter(|_| chunk.map.numbered).map(|id| chunk.map.rows_of(id));
            if let Some(rows) = &rows {
                slots.extend((rows.start > next_row).then(|| Slot::Hole((rows.start - next_row) as usize)));
                next_row = rows.end;
            }
            let num_rows = rows.filter(|_| aligned).map(|rows| (rows.end - rows.start) as usize);
            let metadata =
                PageMetadata { num_rows, num_levels: Some(page.header.values as usize), is_dict: page.id.is_none() };
            slots.push_back(Slot::Loaded(page.clone(), metadata));
        }
        let stored = footer.chunk(chunk.id);
        let column = Some(footer.column_of(chunk.id.leaf)).filter(|_| stored.column_descr().max_rep_level() > 0);
        let floors = column.and_then(|column| {
            let mut all = column.leaves().zip(crate::metadata::leaf::floors(&column.node));
            all.find_map(|(leaf, floors)| (leaf == chunk.id.leaf).then_some(floors))
        });
        let coarse = matches!(data_type, DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond);
        Self {
            id: chunk.id,
            aligned,
            is_dictionary: chunk.is_dictionary,
            int96_as_nanoseconds: stored.column_type() == Physical::INT96 && !coarse,
            is_null_type: *data_type == DataType::Null,
            codec: stored.compression_codec(),
            leaf: stored.column_descr_ptr(),
            floors: floors.unwrap_or_default(),
            slots,
        }
    }

    fn present(&self, page: &LoadedPage<Bytes>) -> Result<Page> {
        let page = DecompressedPage::new(page, self.codec, &self.leaf)?.validated(
            &self.leaf,
            &self.floors,
            self.int96_as_nanoseconds,
        )?;
        let on_a_row = self.aligned && self.leaf.max_rep_level() > 0 && page.header.is_data() && page.header.values > 0;
        if on_a_row && page.row_starts(&self.leaf, 1)?.continues {
            return Err(Error::damaged("the page starts within a row"));
        }
        let encoding = if self.is_null_type { Known::PLAIN } else { known(page.header.encoding)? };
        let (buf, num_values) = (page.body, page.header.values);
        let v2 = |buf, num_rows, rep_levels_byte_len, def_levels_byte_len| Page::DataPageV2 {
            buf,
            num_values,
            encoding,
            num_nulls: 0,
            num_rows,
            def_levels_byte_len,
            rep_levels_byte_len,
            is_compressed: false,
            statistics: None,
        };
        Ok(match page.header.kind {
            PageKind::DataV1 { .. } => {
                let (def_level_encoding, rep_level_encoding) = (Known::RLE, Known::RLE);
                Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None }
            }
            PageKind::DataV2 { rows, repetition_bytes, definition_bytes, .. } => {
                v2(buf, rows, repetition_bytes, definition_bytes)
            }
            // Its entries are to be read as rows, of which none is null.
            _ if self.is_dictionary => {
                let (max, mut levels) = (self.leaf.max_def_level() as u8, Vec::new());
                if max > 0 {
                    levels.extend(run_header(u64::from(num_values) << 1).into_iter().chain([max]));
                }
                v2([&levels, buf.as_ref()].concat().into(), num_values, 0, levels.len() as u32)
            }
            _ => Page::DictionaryPage { buf, num_values, encoding, is_sorted: false },
        })
    }
}

fn known(encoding: Encoding) -> Result<Known> {
    Ok(match encoding {
        Encoding::PLAIN => Known::PLAIN,
        Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => Known::RLE_DICTIONARY,
        Encoding::RLE => Known::RLE,
        Encoding::DELTA_BINARY_PACKED => Known::DELTA_BINARY_PACKED,
        Encoding::DELTA_LENGTH_BYTE_ARRAY => Known::DELTA_LENGTH_BYTE_ARRAY,
        Encoding::DELTA_BYTE_ARRAY => Known::DELTA_BYTE_ARRAY,
        Encoding::BYTE_STREAM_SPLIT => Known::BYTE_STREAM_SPLIT,
        other => return Err(Error::unsupported(format!("values in {other} cannot be read"))),
    })
}

impl PageReader for SparseChunk {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        match self.slots.pop_front() {
            None => Ok(None),
            Some(Slot::Hole(_)) => Err(ParquetError::General("a page holds fewer rows than its index says".into())),
            Some(Slot::Loaded(page, _)) => {
                LAST_PAGE.set(Some((self.id, page.id)));
                self.present(&page).map(Some).map_err(|refusal| {
                    let words = ParquetError::General(refusal.to_string());
                    REFUSAL.set(Some(refusal));
                    words
                })
            }
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        Ok(self.slots.front().map(|slot| match slot {
            Slot::Hole(rows) => PageMetadata { num_rows: Some(*rows), num_levels: None, is_dict: false },
            Slot::Loaded(_, metadata) => metadata.clone(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.slots.pop_front();
        Ok(())
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        Ok(self.aligned || self.slots.is_empty())
    }
}

impl Iterator for SparseChunk {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
