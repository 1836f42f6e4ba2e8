//! Bounds the types that a statement makes. A type shares its fields, so it can double at no cost until it is used.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;

use super::{MAX_NESTED, budget, refusal};

/// A null takes this too, in each of a batch's rows.
const WIDEST_FIXED_BYTES: usize = 64 << 10;
const MAX_BRACKETS: usize = 500;

/// Returns the bytes that any value of the type takes.
fn walk(data_type: &DataType, depth: usize, fields_left: &mut usize) -> Result<usize> {
    use DataType::*;
    if depth > MAX_NESTED {
        return Err(refusal(format!("a type nests over {MAX_NESTED} levels deep")));
    }
    let mut within = |inner: &DataType| match fields_left.checked_sub(1) {
        Some(left) => {
            *fields_left = left;
            walk(inner, depth + 1, fields_left)
        }
        None => Err(refusal(format!("the statement's types have over {} fields", budget::max_parts()))),
    };
    let bytes = match data_type {
        Struct(fields) => fields.iter().map(|field| within(field.data_type())).sum::<Result<_>>()?,
        Union(fields, _) => fields.iter().map(|(_, field)| within(field.data_type())).sum::<Result<_>>()?,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | Map(item, _) | RunEndEncoded(_, item) => {
            within(item.data_type()).map(|_| 0)?
        }
        Dictionary(key, value) => within(key)? + within(value)?,
        FixedSizeList(item, length) => within(item.data_type())?.max(1).saturating_mul(*length as usize),
        FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap_or(1),
    };
    Ok(bytes.min(u32::MAX as usize))
}

pub fn check_fields(fields: &[FieldRef]) -> Result<()> {
    let mut fields_left = budget::max_parts();
    fields.iter().try_for_each(|field| walk(field.data_type(), 0, &mut fields_left).map(drop))
}

/// A type that a function is given as text. Arrow parses it by a recursion without a limit.
pub fn check_spelling(text: &str) -> Result<()> {
    if text.matches('(').count() > MAX_BRACKETS {
        return Err(refusal(format!("the name of a type may have {MAX_BRACKETS} pairs of brackets at most")));
    }
    let Ok(data_type) = text.parse::<DataType>() else { return Ok(()) };
    match walk(&data_type, 0, &mut budget::max_parts())? > WIDEST_FIXED_BYTES {
        true => Err(refusal(format!("a type of fixed size may take {} KiB at most", WIDEST_FIXED_BYTES >> 10))),
        false => Ok(()),
    }
}
