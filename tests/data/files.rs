//! Files as the `parquet` crate writes them.

use std::fs::File;
use std::path::Path;

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};

/// Snappy, dictionaries and a page index, with exactly this many rows in a page.
pub fn pages_of(rows: usize) -> WriterPropertiesBuilder {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    properties.set_data_page_row_count_limit(rows).set_write_batch_size(rows)
}

pub fn without_index(properties: WriterPropertiesBuilder) -> WriterPropertiesBuilder {
    properties.set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true)
}

/// Between them, these have every page version, encoding and codec of the GPU path, with and without an
/// index, and with pages that do not line up across columns.
pub fn gpu_layouts() -> Vec<(&'static str, WriterPropertiesBuilder)> {
    let v2 = |properties: WriterPropertiesBuilder| {
        properties.set_writer_version(WriterVersion::PARQUET_2_0).set_encoding(Encoding::PLAIN)
    };
    let ragged = || pages_of(2500).set_write_batch_size(37).set_data_page_size_limit(5000);
    vec![
        ("v1_dictionary", pages_of(1500)),
        (
            "v1_plain_uncompressed",
            without_index(ragged()).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED),
        ),
        (
            "v2_dictionary_then_plain",
            v2(ragged()).set_dictionary_page_size_limit(3000).set_column_encoding("flag".into(), Encoding::RLE),
        ),
        ("v2_uncompressed", v2(without_index(pages_of(1100))).set_compression(Compression::UNCOMPRESSED)),
    ]
}

/// Writes the file, and the folders above it.
pub fn write(path: &Path, batch: &RecordBatch, properties: WriterPropertiesBuilder) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}
