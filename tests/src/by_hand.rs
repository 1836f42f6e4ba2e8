//! Files with pages that no writer would make.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;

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

/// A file of one row group and one column, such as `optional int32 x`, without a page index.
pub fn write(path: &Path, column: &str, rows: u64, pages: &[Page]) {
    write_columns(path, rows, &[(column, pages.to_vec())]);
}

pub fn write_columns(path: &Path, rows: u64, columns: &[(&str, Vec<Page>)]) {
    let fields: String = columns.iter().map(|(column, _)| format!("{column};")).collect();
    let schema = Arc::new(parse_message_type(&format!("message file {{ {fields} }}")).unwrap());
    let mut file = SerializedFileWriter::new(File::create(path).unwrap(), schema, Default::default()).unwrap();
    let leaves = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group().unwrap();
    for (leaf, (_, pages)) in leaves.into_iter().zip(columns) {
        let mut stored = TrackedWrite::new(Vec::new());
        for page in pages {
            SerializedPageWriter::new(&mut stored)
                .write_page(CompressedPage::new(page.clone(), page.buffer().len()))
                .unwrap();
        }
        let stored = Bytes::from(stored.into_inner().unwrap());
        let data_pages = pages.iter().filter(|page| page.page_type() != PageType::DICTIONARY_PAGE);
        let metadata = ColumnChunkMetaData::builder(leaf)
            .set_encodings(pages.iter().map(Page::encoding).collect())
            .set_num_values(data_pages.map(|page| i64::from(page.num_values())).sum())
            .set_total_compressed_size(stored.len() as i64)
            .set_total_uncompressed_size(stored.len() as i64)
            .build()
            .unwrap();
        let bytes_written = stored.len() as u64;
        let chunk = ColumnCloseResult {
            bytes_written,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&stored, chunk).unwrap();
    }
    group.close().unwrap();
    file.close().unwrap();
}
