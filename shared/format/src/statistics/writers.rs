//! Known faults in the bounds that writers state.

use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

/// Where parquet-go cuts a page's bounds unless told otherwise. Programs that use it often put their own name in its place.
const GO_CUT: usize = 16;

/// parquet-cpp before Arrow 4 compared each byte of a decimal as signed, and parquet-rs has misjudged those of
/// different lengths.
pub fn misorders_decimals(writer: &str, leaf: &ColumnDescriptor) -> bool {
    leaf.converted_type() == ConvertedType::DECIMAL
        && match leaf.physical_type() {
            Physical::BYTE_ARRAY => writer.starts_with("parquet-cpp version") || writer.starts_with("parquet-rs"),
            Physical::FIXED_LEN_BYTE_ARRAY => writer.starts_with("parquet-cpp version"),
            _ => false,
        }
}

/// fastparquet has dictionaries for pandas' categories alone, and their bounds follow the order of the categories.
pub fn orders_by_category(writer: &str, chunk: &ColumnChunkMetaData) -> bool {
    writer.starts_with("fastparquet") && chunk.dictionary_page_offset().is_some()
}

/// Whether a maximum of this length may be the mere start of the greatest value. parquet-go did not round it up.
pub fn may_be_cut(writer: &str, leaf: &ColumnDescriptor, length: usize, of_page: bool) -> bool {
    match leaf.physical_type() {
        Physical::FIXED_LEN_BYTE_ARRAY => length < leaf.type_length() as usize,
        _ => (of_page && length == GO_CUT) || writer.contains("parquet-go"),
    }
}

/// A bound on all values that start so, if there is one.
pub fn past(start: &[u8], data_type: &DataType) -> Option<Bytes> {
    // No text holds this byte.
    if *data_type == DataType::Utf8View {
        return Some([start, &[0xff]].concat().into());
    }
    let last = start.iter().rposition(|&byte| byte < 0xff)?;
    Some([&start[..last], &[start[last] + 1]].concat().into())
}
