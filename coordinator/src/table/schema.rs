//! Merges the schemas of a table's files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use pagescan_shared::types::{Widening, decimal_digits};
use pagescan_shared::{Error, Result};

use super::TableFile;

/// Columns are matched by name, and stand in the order in which they first appear.
pub fn merge(files: &[TableFile]) -> Result<Vec<Field>> {
    /// A column so far, the file that last changed its type, and how many files have it.
    type Merged<'a> = (Field, &'a TableFile, usize);
    let (mut merged, mut positions): (Vec<Merged<'_>>, _) = (Vec::new(), HashMap::new());
    for file in files {
        for field in file.footer.columns.iter().map(|column| &column.field) {
            let at = *positions.entry(field.name()).or_insert(merged.len());
            if at == merged.len() {
                merged.push((field.as_ref().clone(), file, 0));
            }
            let (column, source, count) = &mut merged[at];
            *count += 1;
            if column == field.as_ref() {
                continue;
            }
            let wider = merge_fields(column, field).ok_or_else(|| {
                let other = &source.listed.version.path;
                let other_type =
                    source.footer.column(field.name()).map_or(column.data_type(), |own| own.field.data_type());
                let message =
                    format!("it is {} here and {other_type} in {other}, and no type holds both", field.data_type());
                Error::invalid(message).in_file(&file.listed.version.path).in_column(field.name())
            })?;
            if wider.data_type() != column.data_type() {
                *source = file;
            }
            *column = wider;
        }
    }
    let finish = |(field, _, count): Merged<'_>| if count < files.len() { field.with_nullable(true) } else { field };
    Ok(merged.into_iter().map(finish).collect())
}

fn merge_fields(left: &Field, right: &Field) -> Option<Field> {
    let metadata = if left.metadata() == right.metadata() { left.metadata().clone() } else { HashMap::new() };
    let nullable = left.is_nullable() || right.is_nullable();
    Some(Field::new(left.name(), merge_types(left.data_type(), right.data_type())?, nullable).with_metadata(metadata))
}

/// The type that holds every value of both, without loss.
fn merge_types(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let child = |left: &FieldRef, right: &FieldRef| merge_fields(left, right).map(Arc::new);
    let holds = |from: &DataType, to: &DataType| match Widening::between(from, to) {
        Some(Widening::Double) => from.primitive_width() <= Some(4),
        // Text that would silently become bytes is more likely a mistake than an evolution.
        Some(_) => !matches!((from, to), (Utf8View, BinaryView)),
        None => matches!((from, to), (Null, _) | (Float16, Float32 | Float64) | (Date32, Date64)),
    };
    match (left, right) {
        _ if holds(right, left) => Some(left.clone()),
        _ if holds(left, right) => Some(right.clone()),
        (List(left), List(right)) => child(left, right).map(List),
        (List(left) | LargeList(left), List(right) | LargeList(right)) => child(left, right).map(LargeList),
        (FixedSizeList(left, size), FixedSizeList(right, other)) if size == other => {
            Some(FixedSizeList(child(left, right)?, *size))
        }
        (Map(left, sorted), Map(right, other)) => Some(Map(child(left, right)?, *sorted && *other)),
        (Struct(left), Struct(right)) => {
            let merged = |field: &FieldRef| match (left.find(field.name()), right.find(field.name())) {
                (Some((_, left)), Some((_, right))) => child(left, right),
                _ => Some(Arc::new(field.as_ref().clone().with_nullable(true))),
            };
            let added = right.iter().filter(|field| left.find(field.name()).is_none());
            left.iter().chain(added).map(merged).collect::<Option<_>>().map(Struct)
        }
        _ if left.is_integer() && right.is_integer() && ![left, right].contains(&&UInt64) => {
            [Int16, Int32, Int64].into_iter().find(|wider| holds(left, wider) && holds(right, wider))
        }
        _ => {
            let ((left_precision, left_scale), (right_precision, right_scale)) =
                (decimal_digits(left)?, decimal_digits(right)?);
            let scale = left_scale.max(right_scale);
            let precision = (left_precision as i32 - left_scale).max(right_precision as i32 - right_scale) + scale;
            (precision <= 38).then_some(Decimal128(precision as u8, scale as i8))
        }
    }
}
