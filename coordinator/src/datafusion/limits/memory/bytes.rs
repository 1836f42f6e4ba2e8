//! The bytes that values take once they are spelt out. Unlike an array's own count, this ignores what it shares.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

fn span<O: OffsetSizeTrait>(offsets: &[O]) -> Range<usize> {
    offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize()
}

fn steps<O: OffsetSizeTrait>(offsets: &[O]) -> Vec<usize> {
    offsets.windows(2).map(|pair| (pair[1] - pair[0]).as_usize()).collect()
}

fn view_lengths(views: &[u128]) -> impl Iterator<Item = usize> {
    views.iter().map(|view| *view as u32 as usize)
}

fn of_part(values: &dyn Array, part: Range<usize>) -> usize {
    of_array(&values.slice(part.start, part.len()))
}

pub fn of_array(array: &dyn Array) -> usize {
    let rows = array.len();
    match array.data_type() {
        DataType::Utf8 => 4 * rows + span(array.as_string::<i32>().value_offsets()).len(),
        DataType::LargeUtf8 => 8 * rows + span(array.as_string::<i64>().value_offsets()).len(),
        DataType::Binary => 4 * rows + span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::LargeBinary => 8 * rows + span(array.as_binary::<i64>().value_offsets()).len(),
        DataType::Utf8View => 16 * rows + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => 16 * rows + array.as_binary_view().total_buffer_bytes_used(),
        DataType::FixedSizeBinary(width) => *width as usize * rows,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            4 * rows + of_part(list.values(), span(list.value_offsets()))
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            8 * rows + of_part(list.values(), span(list.value_offsets()))
        }
        DataType::Map(..) => 4 * rows + of_part(array.as_map().entries(), span(array.as_map().value_offsets())),
        DataType::FixedSizeList(..) => of_array(array.as_fixed_size_list().values()),
        DataType::Struct(_) => of_columns(array.as_struct().columns()),
        DataType::Null | DataType::Boolean => rows,
        other => other.primitive_width().map_or_else(|| array.get_buffer_memory_size(), |width| width * rows),
    }
}

fn of_columns(columns: &[ArrayRef]) -> usize {
    columns.iter().map(|column| of_array(column)).sum()
}

pub fn of_batch(batch: &RecordBatch) -> usize {
    of_columns(batch.columns())
}

/// How many elements each list has.
pub fn counts(array: &dyn Array) -> Option<Vec<usize>> {
    match array.data_type() {
        DataType::List(_) => Some(steps(array.as_list::<i32>().value_offsets())),
        DataType::LargeList(_) => Some(steps(array.as_list::<i64>().value_offsets())),
        DataType::FixedSizeList(_, length) => Some(vec![*length as usize; array.len()]),
        _ => None,
    }
}

/// Exact for text. Other values, and the elements of lists, are taken to be alike.
pub fn of_each(array: &dyn Array) -> Vec<usize> {
    match array.data_type() {
        DataType::Utf8 => steps(array.as_string::<i32>().value_offsets()),
        DataType::LargeUtf8 => steps(array.as_string::<i64>().value_offsets()),
        DataType::Binary => steps(array.as_binary::<i32>().value_offsets()),
        DataType::LargeBinary => steps(array.as_binary::<i64>().value_offsets()),
        DataType::Utf8View => view_lengths(array.as_string_view().views()).collect(),
        DataType::BinaryView => view_lengths(array.as_binary_view().views()).collect(),
        _ => {
            let counts = counts(array).unwrap_or_else(|| vec![1; array.len()]);
            let element = of_array(array).div_ceil(counts.iter().sum::<usize>().max(1));
            counts.into_iter().map(|count| count * element).collect()
        }
    }
}

/// Whether a copy of a value can be long. A view is copied without its text.
pub fn is_copied(data_type: &DataType) -> bool {
    use DataType::*;
    !data_type.is_primitive() && !matches!(data_type, Null | Boolean | Utf8View | BinaryView | Dictionary(..))
}

/// What a copy of each row takes.
pub fn to_copy_each<'a>(columns: impl Iterator<Item = &'a ArrayRef>, rows: usize) -> Vec<usize> {
    let mut totals = vec![0; rows];
    for column in columns.filter(|column| is_copied(column.data_type())) {
        totals.iter_mut().zip(of_each(column)).for_each(|(total, bytes)| *total += bytes);
    }
    totals
}
