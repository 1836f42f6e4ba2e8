//! One chunk's offset index and column index. The `parquet` crate loads them for all columns or none.

use bytes::Bytes;
use pagescan_error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::map::PageLocation;
use crate::ids::ByteRange;
use crate::thrift::{Fault, Parsed, Reader, Wire};

pub fn parse_offset_index(bytes: &[u8]) -> Result<Vec<PageLocation>> {
    let mut pages = Vec::new();
    let parsed = Reader::new(bytes).fields(|reader, id, wire| {
        match (id, wire) {
            (1, Wire::List) => pages = reader.list(parse_location)?,
            _ => reader.skip(wire)?,
        }
        Ok(())
    });
    parsed.map_err(|fault| fault.in_structure("offset index"))?;
    Ok(pages)
}

fn parse_location(reader: &mut Reader<'_>) -> Parsed<PageLocation> {
    let mut numbers = [-1; 3];
    reader.fields(|reader, id, wire| {
        match (id, wire) {
            (1..=3, Wire::Int) => numbers[id as usize - 1] = reader.int()?,
            _ => reader.skip(wire)?,
        }
        Ok(())
    })?;
    let [offset, length, first_row] = numbers;
    match (ByteRange::from_stored(offset, length), u64::try_from(first_row)) {
        (Some(bytes), Ok(first_row)) => Ok(PageLocation { bytes, first_row, continues: false }),
        _ => Err(Fault::Malformed("a negative or missing number")),
    }
}

/// What the column index says of one page. Bounds are PLAIN values without a length prefix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageBounds {
    pub all_null: bool,
    pub min: Bytes,
    pub max: Bytes,
    pub nulls: Option<u64>,
}

pub fn parse_column_index(bytes: &Bytes) -> Result<Vec<PageBounds>> {
    let (mut all_null, mut mins, mut maxes, mut nulls) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let parsed = Reader::new(bytes).fields(|reader, id, wire| {
        match (id, wire) {
            (1, Wire::List) => all_null = reader.list(Reader::list_bool)?,
            (2, Wire::List) => mins = reader.list(Reader::binary)?,
            (3, Wire::List) => maxes = reader.list(Reader::binary)?,
            (5, Wire::List) => nulls = reader.list(Reader::int)?,
            _ => reader.skip(wire)?,
        }
        Ok(())
    });
    parsed.map_err(|fault| fault.in_structure("column index"))?;
    let pages = all_null.len();
    if mins.len() != pages || maxes.len() != pages || !(nulls.is_empty() || nulls.len() == pages) {
        return Err(Error::damaged("the column index has lists of different lengths"));
    }
    let page = |at: usize| PageBounds {
        all_null: all_null[at],
        min: bytes.slice_ref(mins[at]),
        max: bytes.slice_ref(maxes[at]),
        nulls: nulls.get(at).and_then(|&count| count.try_into().ok()),
    };
    Ok((0..pages).map(page).collect())
}
