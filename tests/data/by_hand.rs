//! Files with pages that no writer would make.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;

use crate::footer::varint;

/// Levels or codes under 256 as a hybrid stream, each in a run of its own.
pub fn runs(values: &[u8]) -> Vec<u8> {
    values.iter().flat_map(|&value| [2, value]).collect()
}

/// Levels as a V1 page holds them.
pub fn levels(values: &[u8]) -> Vec<u8> {
    [&(2 * values.len() as u32).to_le_bytes(), runs(values).as_slice()].concat()
}

pub fn ints(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// An uncompressed V1 page, whose bytes are `parts` end to end.
pub fn data_page(num_values: u32, encoding: Encoding, parts: &[&[u8]]) -> Page {
    let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
    Page::DataPage {
        buf: parts.concat().into(),
        num_values,
        encoding,
        def_level_encoding,
        rep_level_encoding,
        statistics: None,
    }
}

pub fn dictionary_page(num_values: u32, bytes: &[u8]) -> Page {
    Page::DictionaryPage { buf: bytes.to_vec().into(), num_values, encoding: Encoding::PLAIN, is_sorted: false }
}

/// A V2 page of a flat column. `values` are as stored.
pub fn data_page_v2(definitions: &[u8], encoding: Encoding, values: &[u8], is_compressed: bool) -> Page {
    Page::DataPageV2 {
        buf: [&runs(definitions), values].concat().into(),
        num_values: definitions.len() as u32,
        encoding,
        num_nulls: definitions.iter().filter(|&&level| level == 0).count() as u32,
        num_rows: definitions.len() as u32,
        def_levels_byte_len: 2 * definitions.len() as u32,
        rep_levels_byte_len: 0,
        is_compressed,
        statistics: None,
    }
}

/// Values of this many bits each, from the lowest bit up, padded to a whole byte.
pub fn packed(values: &[u64], width: usize) -> Vec<u8> {
    let bit = |at: usize| values.get(at / width).map_or(0, |value| (value >> (at % width)) as u8 & 1);
    (0..(values.len() * width).div_ceil(8)).map(|byte| (0..8).map(|at| bit(byte * 8 + at) << at).sum()).collect()
}

/// DELTA_BINARY_PACKED in 64-bit arithmetic. Mini-blocks that hold nothing claim a width of 99.
pub fn deltas(values: &[i64], block: usize, minis: usize) -> Vec<u8> {
    let zigzag = |value: i64| varint((value << 1 ^ value >> 63) as u64);
    let mut bytes = [block, minis, values.len()].map(|count| varint(count as u64)).concat();
    bytes.extend(zigzag(values.first().copied().unwrap_or(0)));
    for steps in Vec::from_iter(values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]))).chunks(block) {
        let (least, mut widths, mut bits) = (*steps.iter().min().unwrap(), vec![99; minis], Vec::new());
        for (steps, width) in steps.chunks(block / minis).zip(&mut widths) {
            let mut above: Vec<u64> = steps.iter().map(|step| step.wrapping_sub(least) as u64).collect();
            above.resize(block / minis, 0);
            *width = 64 - above.iter().max().unwrap().leading_zeros() as u8;
            bits.extend(packed(&above, usize::from(*width)));
        }
        bytes.extend([zigzag(least), widths, bits].concat());
    }
    bytes
}

/// DELTA_LENGTH_BYTE_ARRAY.
pub fn delta_lengths(values: &[&[u8]]) -> Vec<u8> {
    [deltas(&Vec::from_iter(values.iter().map(|value| value.len() as i64)), 128, 4), values.concat()].concat()
}

/// DELTA_BYTE_ARRAY.
pub fn delta_prefixes(values: &[&[u8]]) -> Vec<u8> {
    let shared = |pair: &[&[u8]]| pair[0].iter().zip(pair[1]).take_while(|(left, right)| left == right).count() as i64;
    let prefixes: Vec<i64> = [0].into_iter().chain(values.windows(2).map(shared)).take(values.len()).collect();
    let suffixes: Vec<&[u8]> = values.iter().zip(&prefixes).map(|(value, &prefix)| &value[prefix as usize..]).collect();
    [deltas(&prefixes, 128, 4), delta_lengths(&suffixes)].concat()
}

/// The pages of one leaf, as stored.
#[derive(Clone)]
pub struct Chunk {
    pub compression: Compression,
    pub encodings: Vec<Encoding>,
    pub values: u32,
    pub stored: Vec<u8>,
}

impl Chunk {
    pub fn of(pages: &[Page]) -> Self {
        Self::compressed(
            Compression::UNCOMPRESSED,
            &Vec::from_iter(pages.iter().map(|page| (page.clone(), page.buffer().len()))),
        )
    }

    /// The pages' bytes are compressed already, and each comes with its full size.
    pub fn compressed(compression: Compression, pages: &[(Page, usize)]) -> Self {
        let mut stored = TrackedWrite::new(Vec::new());
        for (page, size) in pages {
            SerializedPageWriter::new(&mut stored).write_page(CompressedPage::new(page.clone(), *size)).unwrap();
        }
        Self {
            compression,
            encodings: pages.iter().map(|(page, _)| page.encoding()).collect(),
            values: pages.iter().filter(|(page, _)| page.is_data_page()).map(|(page, _)| page.num_values()).sum(),
            stored: stored.into_inner().unwrap(),
        }
    }

    /// As [`Self::compressed`], with a checksum in the header of each page that `wanted` picks by its position.
    pub fn with_checksums(compression: Compression, pages: &[(Page, usize)], wanted: impl Fn(usize) -> bool) -> Self {
        let stored = |(at, page): (usize, &(Page, usize))| {
            let mut bytes = Self::compressed(compression, std::slice::from_ref(page)).stored;
            if wanted(at) {
                let mut crc = flate2::Crc::new();
                crc.update(page.0.buffer());
                let crc = crc.sum() as i32;
                // The checksum follows three numbers. The next field's id is stored as a step from the one before.
                let field_end =
                    |start: usize| start + 2 + bytes[start + 1..].iter().position(|byte| *byte < 128).unwrap();
                let place = field_end(field_end(field_end(0)));
                bytes[place] -= 0x10;
                bytes.splice(place..place, [vec![0x15], varint((crc << 1 ^ crc >> 31) as u32 as u64)].concat());
            }
            bytes
        };
        Self { stored: pages.iter().enumerate().flat_map(stored).collect(), ..Self::compressed(compression, pages) }
    }
}

/// A file of one row group and one column, such as `optional int32 x`, without a page index.
pub fn write(path: &Path, column: &str, rows: u64, pages: &[Page]) {
    write_columns(path, rows, &[(column, pages.to_vec())]);
}

pub fn write_columns(path: &Path, rows: u64, columns: &[(&str, Vec<Page>)]) {
    let fields: String = columns.iter().map(|(column, _)| format!("{column};")).collect();
    write_chunks(path, &fields, rows, &Vec::from_iter(columns.iter().map(|(_, pages)| Chunk::of(pages))));
}

/// `fields` is the body of a schema, with a chunk for each of its leaves.
pub fn write_chunks(path: &Path, fields: &str, rows: u64, chunks: &[Chunk]) {
    let schema = Arc::new(parse_message_type(&format!("message file {{ {fields} }}")).unwrap());
    let mut file = SerializedFileWriter::new(File::create(path).unwrap(), schema, Default::default()).unwrap();
    let leaves = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group().unwrap();
    for (leaf, chunk) in leaves.into_iter().zip(chunks) {
        let metadata = ColumnChunkMetaData::builder(leaf)
            .set_compression(chunk.compression)
            .set_encodings(chunk.encodings.clone())
            .set_num_values(chunk.values.into())
            .set_total_compressed_size(chunk.stored.len() as i64)
            .set_total_uncompressed_size(chunk.stored.len() as i64)
            .build()
            .unwrap();
        let closed = ColumnCloseResult {
            bytes_written: chunk.stored.len() as u64,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&Bytes::from(chunk.stored.clone()), closed).unwrap();
    }
    group.close().unwrap();
    file.close().unwrap();
}
