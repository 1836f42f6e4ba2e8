//! Gives a file the footer that another writer would have written.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetMetaDataWriter, RowGroupMetaData,
};

pub fn read(path: &Path) -> ParquetMetaData {
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    ParquetMetaDataReader::new()
        .with_metadata_options(Some(options))
        .parse_and_finish(&File::open(path).unwrap())
        .unwrap()
}

/// Appends `extra` bytes, and then a footer in which `change` has had its way with each row group's chunks.
pub fn rewrite(
    path: &Path,
    extra: &[u8],
    change: impl Fn(usize, &ColumnChunkMetaData, ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) {
    rewrite_row_groups(path, extra, |at, group| {
        let chunks = group
            .columns()
            .iter()
            .map(|chunk| change(at, chunk, chunk.clone().into_builder()).build().unwrap())
            .collect();
        group.into_builder().set_column_metadata(chunks).build().unwrap()
    });
}

fn rewrite_row_groups(path: &Path, extra: &[u8], change: impl Fn(usize, RowGroupMetaData) -> RowGroupMetaData) {
    let mut builder = read(path).into_builder();
    for (at, group) in builder.take_row_groups().into_iter().enumerate() {
        builder = builder.add_row_group(change(at, group));
    }
    let mut file = File::options().append(true).open(path).unwrap();
    file.write_all(extra).unwrap();
    ParquetMetaDataWriter::new(file, &builder.build()).finish().unwrap();
}

/// A non-negative number in Thrift's compact protocol.
pub fn number(value: u64) -> Vec<u8> {
    varint(value << 1)
}

pub fn varint(value: u64) -> Vec<u8> {
    let (mut left, mut bytes) = (value, Vec::new());
    while left >= 0x80 {
        bytes.push(left as u8 | 0x80);
        left >>= 7;
    }
    bytes.push(left as u8);
    bytes
}

/// An offset index of up to 14 pages, each given as its offset, size and first row.
pub fn offset_index(pages: &[[u64; 3]]) -> Vec<u8> {
    let location = |[offset, size, row]: &[u64; 3]| {
        [vec![0x16], number(*offset), vec![0x15], number(*size), vec![0x16], number(*row), vec![0]].concat()
    };
    [vec![0x19, (pages.len() as u8) << 4 | 0x0c], pages.iter().flat_map(location).collect(), vec![0]].concat()
}

/// Gives the only chunk of a file this offset index.
pub fn set_offset_index(path: &Path, index: &[u8]) {
    let end = path.metadata().unwrap().len() as i64;
    rewrite(path, index, |_, _, chunk| {
        chunk.set_offset_index_offset(Some(end)).set_offset_index_length(Some(index.len() as i32))
    });
}

/// Makes the footer claim this uncompressed size for each row group.
pub fn set_row_group_bytes(path: &Path, bytes: i64) {
    rewrite_row_groups(path, &[], |_, group| group.into_builder().set_total_byte_size(bytes).build().unwrap());
}
