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
use pagescan_protocol::names::{Spellings, counterpart};

use super::convert::{convert, strict_cast};

/// Where an array lies in its table. It is `None` if the file has the table's names for all within it.
pub struct Place<'a>(Option<(&'a Spellings, Vec<String>)>);

impl<'a> Place<'a> {
    pub fn of(spellings: &'a Spellings, path: &[String]) -> Self {
        Self(spellings.has_below(path).then(|| (spellings, path.to_vec())))
    }

    /// The place of one of its fields, and the file's name for that if it has another.
    fn field(&self, name: &str) -> (Self, Option<&'a str>) {
        let Some((spellings, above)) = &self.0 else { return (Self(None), None) };
        let path = [above.as_slice(), &[name.to_owned()]].concat();
        (Self::of(spellings, &path), spellings.get(&path))
    }
}

pub fn adapt(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    adapt_at(array, to, &Place(None))
}

/// Structs are matched by name, and a field that the file lacks is null. So is every field of a null struct,
/// since DataFusion takes a field without a look at its struct.
pub fn adapt_at(array: &ArrayRef, to: &DataType, place: &Place<'_>) -> Result<ArrayRef, ArrowError> {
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
            let field = |(at, field): (usize, &FieldRef)| {
                let (place, spelt) = place.field(field.name());
                match spelt.map_or_else(|| own(at, field.name()), |name| of_file.find(name).map(|(at, _)| at)) {
                    Some(own) => adapt_at(&within(array, array.as_struct().column(own))?, field.data_type(), &place),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                }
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
            let side = |(own, side): (_, &FieldRef)| adapt_at(own, side.data_type(), &place.field(side.name()).0);
            let sides = stored.columns().iter().zip(pair).map(side);
            let entries = StructArray::try_new(pair.clone(), sides.collect::<Result<_, _>>()?, None)?;
            with_items(array, to.clone(), &entries)
        }
        (from, _) => match list_item(from).zip(list_item(to)) {
            Some((own, item)) => {
                let items = adapt_at(&make_array(array.to_data().child_data()[0].clone()), item.data_type(), place)?;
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
