//! What is told of a file's row groups, chunks and pages. As JSON, this is the page map.

use pagescan_format::ids::ByteRange;
use pagescan_format::value::Value;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct RowGroupReport {
    pub id: u32,
    pub rows: u64,
    pub columns: Vec<ChunkReport>,
}

#[derive(Debug, Serialize)]
pub struct ChunkReport {
    pub name: String,
    pub physical_type: String,
    pub data_type: String,
    pub codec: String,
    pub encodings: Vec<String>,
    pub bytes: ByteRange,
    pub offset_index: bool,
    pub column_index: bool,
    pub bloom_filter: bool,
    pub encrypted: bool,
    pub min: Option<String>,
    pub max: Option<String>,
    pub nulls: Option<u64>,
    pub dictionary: Option<DictionaryReport>,
    pub pages: Vec<PageReport>,
    /// Whether pages can be picked without reading them: by their bounds or, in a list, by their rows.
    #[serde(skip)]
    pub is_indexed: bool,
    /// The bounds that pruning has: those of the pages, or else the chunk's.
    #[serde(skip)]
    pub zones: Vec<(Value, Value)>,
}

#[derive(Debug, Serialize)]
pub struct DictionaryReport {
    pub bytes: ByteRange,
    pub entries: u32,
    /// Whether every data page uses it, so that it lists all of the chunk's values.
    pub complete: bool,
}

#[derive(Debug, Serialize)]
pub struct PageReport {
    pub id: u32,
    pub version: u8,
    pub bytes: ByteRange,
    pub uncompressed_bytes: u32,
    /// Unknown, like `rows`, for a list column without an offset index.
    pub first_row: Option<u64>,
    pub rows: Option<u64>,
    pub values: u32,
    pub encoding: String,
    pub min: Option<String>,
    pub max: Option<String>,
    pub nulls: Option<u64>,
    /// Only a sidecar has it.
    pub nans: Option<u64>,
    #[serde(skip)]
    pub uses_dictionary: bool,
}
