//! From what the decoder gives for a file to the table's type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, IntervalMonthDayNanoArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, FieldRef, IntervalMonthDayNano, IntervalUnit};
use arrow::error::ArrowError;
use pagescan_format::types::{list_item, retyped};
use pagescan_protocol::names::counterpart;

use super::convert::{convert, strict_cast};

/// Structs are matched by name, and a field that the file lacks is null. So is every field of a null struct,
/// since DataFusion takes a field without a look at its struct.
pub fn adapt(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    match (array.data_type(), to) {
        (from, _) if from == to && !to.is_nested() => Ok(array.clone()),
        (FixedSizeBinary(12), Interval(IntervalUnit::MonthDayNano)) => intervals(array),
        // An Arrow writer fills just its type's half of the bytes.
        (FixedSizeBinary(12), Interval(unit)) => {
            let (values, own) = (
                array.as_fixed_size_binary().value_data(),
                if *unit == IntervalUnit::YearMonth { 0..4 } else { 4..12 },
            );
            let bytes: Vec<u8> = values.chunks(12).flat_map(|value| &value[own.clone()]).copied().collect();
            let data = ArrayData::builder(to.clone()).len(array.len()).nulls(array.nulls().cloned());
            Ok(make_array(data.add_buffer(Buffer::from_slice_ref(bytes)).build()?))
        }
        (Struct(of_file), Struct(fields)) => {
            // Position first, since two fields may have one name.
            let own = |at: usize, name: &str| match of_file.get(at) {
                Some(field) if field.name() == name => Some(at),
                _ => counterpart(name, fields, of_file),
            };
            let field = |(at, field): (usize, &FieldRef)| match own(at, field.name()) {
                Some(own) => adapt(&within(array, array.as_struct().column(own))?, field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let columns = fields.iter().enumerate().map(field).collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                array.nulls().cloned(),
                array.len(),
            )?))
        }
        // Writers name a map's keys and values as they like.
        (Map(..), Map(entries, _)) => {
            let Struct(pair) = entries.data_type() else { return strict_cast(array, to) };
            let stored = array.as_map().entries();
            let sides = stored.columns().iter().zip(pair).map(|(own, side)| adapt(own, side.data_type()));
            let entries = StructArray::try_new(pair.clone(), sides.collect::<Result<_, _>>()?, None)?;
            with_items(array, to.clone(), &entries)
        }
        (from, _) => match list_item(from).zip(list_item(to)) {
            Some((own, item)) => {
                let items = adapt(&make_array(array.to_data().child_data()[0].clone()), item.data_type())?;
                let own = retyped(own, item.data_type().clone());
                let same_kind = match (from, to) {
                    (List(_), List(_)) | (LargeList(_), LargeList(_)) | (FixedSizeList(..), FixedSizeList(..)) => {
                        return with_items(array, to.clone(), &items);
                    }
                    (FixedSizeList(_, size), _) => FixedSizeList(own, *size),
                    (LargeList(_), _) => LargeList(own),
                    _ => List(own),
                };
                strict_cast(&with_items(array, same_kind, &items)?, to)
            }
            // Its writer may have guessed any type.
            None if array.logical_null_count() == array.len() => Ok(new_null_array(to, array.len())),
            None => convert(array, to),
        },
    }
}

/// A list or map with other elements in the same places.
fn with_items(array: &ArrayRef, data_type: DataType, items: &dyn Array) -> Result<ArrayRef, ArrowError> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type).child_data(vec![items.to_data()]).build()?))
}

fn within(parent: &ArrayRef, field: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if parent.null_count() == 0 || *field.data_type() == DataType::Null {
        return Ok(field.clone());
    }
    nullif(field, &is_null(parent)?)
}

/// Parquet stores months, days and milliseconds, each as an unsigned 32-bit number.
fn intervals(stored: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let interval = |bytes: &[u8]| {
        let [months, days, milliseconds] = [0, 1, 2].map(|at| u32::from_le_bytes(bytes.as_chunks().0[at]));
        let signed = |count| {
            i32::try_from(count).map_err(|_| ArrowError::CastError(format!("an interval of {count} months or days")))
        };
        Ok(IntervalMonthDayNano::new(signed(months)?, signed(days)?, i64::from(milliseconds) * 1_000_000))
    };
    let values = stored.as_fixed_size_binary().iter().map(|bytes| bytes.map(interval).transpose());
    Ok(Arc::new(values.collect::<Result<IntervalMonthDayNanoArray, ArrowError>>()?))
}
