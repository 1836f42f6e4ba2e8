//! A chunk's record: where its pages lie, and the bounds of each.

use pagescan_error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::ids::ByteRange;
use crate::page::chunk::{ChunkBounds, ChunkIndex, PageSummary};
use crate::page::map::{PageLocation, PageMap};
use crate::value::Value;

#[derive(Serialize, Deserialize)]
struct Record {
    dictionary: Option<(i64, i64)>,
    numbered: bool,
    all_coded: bool,
    pages: Vec<Page>,
    summaries: Option<Vec<Summary>>,
}

#[derive(Serialize, Deserialize)]
struct Page {
    bytes: (i64, i64),
    first_row: u64,
    continues: bool,
}

#[derive(Serialize, Deserialize)]
struct Summary {
    min: Bound,
    max: Bound,
    nulls: u64,
    nans: u64,
}

#[derive(Serialize, Deserialize)]
enum Bound {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

pub fn encode(map: &PageMap, summaries: Option<Vec<PageSummary>>) -> Result<Vec<u8>> {
    let range = |bytes: ByteRange| (bytes.offset as i64, bytes.length as i64);
    let page =
        |page: &PageLocation| Page { bytes: range(page.bytes), first_row: page.first_row, continues: page.continues };
    let bound = |value: Option<Value>| match value {
        None => Bound::None,
        Some(Value::Bool(value)) => Bound::Bool(value),
        Some(Value::Int(value)) => Bound::Int(value),
        Some(Value::Float(value)) => Bound::Float(value),
        Some(Value::Bytes(bytes)) => Bound::Bytes(bytes.into()),
    };
    let summary = |PageSummary { min, max, nulls, nans }| Summary { min: bound(min), max: bound(max), nulls, nans };
    let record = Record {
        dictionary: map.dictionary.map(range),
        numbered: map.numbered,
        all_coded: map.all_coded,
        pages: map.pages.iter().map(page).collect(),
        summaries: summaries.map(|all| all.into_iter().map(summary).collect()),
    };
    postcard::to_stdvec(&record).map_err(Error::internal)
}

/// `None` unless the bytes are a sound record for a chunk of this many rows.
pub fn decode(bytes: &[u8], rows: u64) -> Option<ChunkIndex> {
    let Record { dictionary, numbered, all_coded, pages, summaries } = postcard::from_bytes(bytes).ok()?;
    let range = |(offset, length)| ByteRange::from_stored(offset, length);
    let page = |Page { bytes, first_row, continues }| Some(PageLocation { bytes: range(bytes)?, first_row, continues });
    let pages: Vec<PageLocation> = pages.into_iter().map(page).collect::<Option<_>>()?;
    let value = |bound: Bound| match bound {
        Bound::None => None,
        Bound::Bool(value) => Some(Value::Bool(value)),
        Bound::Int(value) => Some(Value::Int(value)),
        Bound::Float(value) => Some(Value::Float(value)),
        Bound::Bytes(bytes) => Some(Value::Bytes(bytes.into())),
    };
    let summary = |Summary { min, max, nulls, nans }| PageSummary { min: value(min), max: value(max), nulls, nans };
    let in_order = pages.first().map_or(rows == 0, |first| first.first_row == 0)
        && pages.iter().map(|page| page.first_row).chain([rows]).is_sorted();
    if (numbered && !in_order) || summaries.as_ref().is_some_and(|all| !numbered || all.len() != pages.len()) {
        return None;
    }
    let dictionary = if let Some(bytes) = dictionary { Some(range(bytes)?) } else { None };
    Some(ChunkIndex {
        map: PageMap { dictionary, pages, rows, numbered, all_coded },
        bounds: summaries.map(|all| ChunkBounds::Measured(all.into_iter().map(summary).collect())),
        tightest: Default::default(),
    })
}
