//! From what the decoder gives for a file to the table's type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, IntervalMonthDayNanoArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::Buffer;
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use arrow::datatypes::{DataType, FieldRef, IntervalMonthDayNano, IntervalUnit};
use arrow::error::ArrowError;
use pagescan_shared::types::retyped;

/// Structs are matched by name, and a field that the file lacks is null. So is every field of a null struct,
/// since the engine takes a field without a look at its struct.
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
        (Struct(_), Struct(fields)) => {
            // Position first, since two fields may have one name.
            let (stored, names) = (array.as_struct(), array.as_struct().column_names());
            let own = |at: usize, name: &str| {
                if names.get(at) == Some(&name) { Some(stored.column(at)) } else { stored.column_by_name(name) }
            };
            let field = |(at, field): (usize, &FieldRef)| match own(at, field.name()) {
                Some(own) => adapt(&within(array, own)?, field.data_type()),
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
        (List(own), LargeList(item) | FixedSizeList(item, _)) => {
            strict_cast(&adapt(array, &List(retyped(own, item.data_type().clone())))?, to)
        }
        (List(_), List(item))
        | (LargeList(_), LargeList(item))
        | (FixedSizeList(..), FixedSizeList(item, _))
        | (Map(..), Map(item, _)) => {
            let data = array.to_data();
            let items = adapt(&make_array(data.child_data()[0].clone()), item.data_type())?;
            Ok(make_array(data.into_builder().data_type(to.clone()).child_data(vec![items.to_data()]).build()?))
        }
        _ => strict_cast(array, to),
    }
}

fn within(parent: &ArrayRef, field: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if parent.null_count() == 0 || *field.data_type() == DataType::Null {
        return Ok(field.clone());
    }
    nullif(field, &is_null(parent)?)
}

fn strict_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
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
