//! How a column's stored values become a device array.

use arrow::datatypes::{DataType, Field, TimeUnit};
use pagescan_format::footer::Footer;
use pagescan_format::types::{Class, Widening, leaf_types, table_type};
use pagescan_kernels::abi::{Conversion, Layout, View};
use pagescan_kernels::planes_for;
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use crate::task::CpuReason;
use crate::task::unit::StoredColumn;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For a generated kernel: bytes are views, and small decimals take 8 bytes.
    Compute,
    /// Arrow's layout, but for booleans, which are bytes, and strings, which are views.
    Output,
}

/// The size of one element of a device array, if the GPU has a layout for the type.
pub fn element_bytes(data_type: &DataType, purpose: Purpose) -> Option<u32> {
    Some(match (data_type, purpose) {
        (DataType::Decimal128(..=18, _), Purpose::Compute) => 8,
        (DataType::FixedSizeBinary(size), Purpose::Output) => u32::try_from(*size).ok().filter(|&size| size > 0)?,
        (DataType::Float16, _) => 2,
        (DataType::Decimal256(..), Purpose::Output) => 32,
        _ => match Class::of(data_type)? {
            Class::Bool => 1,
            Class::Int { bytes, .. } | Class::Float { bytes } => bytes,
            Class::Bytes => size_of::<View>() as u32,
        },
    })
}

/// How many planes of tiles a generated kernel reads a column of this type from.
pub fn planes_of(data_type: &DataType) -> Option<usize> {
    Some(planes_for(element_bytes(data_type, Purpose::Compute)?, Class::of(data_type) == Some(Class::Bytes)))
}

/// The type to decode a leaf as, where the host must convert it to `file_type`, and otherwise that type.
pub fn carrier(leaf: &ColumnDescriptor, file_type: &DataType) -> DataType {
    match (leaf.physical_type(), file_type) {
        (Physical::INT32, DataType::Date64) => DataType::Date32,
        (Physical::INT32 | Physical::INT64, DataType::Decimal256(_, scale)) => DataType::Decimal128(38, *scale),
        (Physical::FIXED_LEN_BYTE_ARRAY, DataType::Interval(_) | DataType::Null) => {
            DataType::FixedSizeBinary(leaf.type_length())
        }
        (Physical::BOOLEAN, DataType::Null) => DataType::Boolean,
        (Physical::INT32 | Physical::INT64, DataType::Null) => DataType::Int8,
        (Physical::BYTE_ARRAY, DataType::Null) => DataType::BinaryView,
        _ => file_type.clone(),
    }
}

/// The layout of a column with a value for each row, for a generated kernel, or why there is none.
pub fn for_compute(footer: &Footer, column: &StoredColumn, in_table: &DataType) -> Result<Layout, CpuReason> {
    leaf_for_compute(footer.leaf(column.chunks[0].id.leaf), &column.field, in_table)
}

/// The same from the column's first leaf, and the file's own field.
pub fn leaf_for_compute(leaf: &ColumnDescriptor, field: &Field, in_table: &DataType) -> Result<Layout, CpuReason> {
    if in_table.is_nested() {
        return Err(CpuReason::NestedColumn);
    }
    layout(leaf, &table_type(leaf_types(field.data_type())[0]), in_table, Purpose::Compute)
}

/// The layout that the cache packs a column from, unless it is nested. It is the one for generated kernels where there
/// is one, and unpacking gives any other.
pub fn for_cache(leaf: &ColumnDescriptor, field: &Field, in_table: &DataType) -> Option<Layout> {
    if in_table.is_nested() || leaf.max_rep_level() > 0 {
        return None;
    }
    leaf_for_compute(leaf, field, in_table).ok().or_else(|| {
        let own = carrier(leaf, &table_type(leaf_types(field.data_type())[0]));
        [Purpose::Compute, Purpose::Output].into_iter().find_map(|purpose| layout(leaf, &own, &own, purpose).ok())
    })
}

/// The layout for a leaf of `file_type` in a table column of `table_type`, or why there is none.
pub fn layout(
    leaf: &ColumnDescriptor,
    file_type: &DataType,
    table_type: &DataType,
    purpose: Purpose,
) -> Result<Layout, CpuReason> {
    let unsupported = || CpuReason::TypeStoredAs(file_type.clone(), leaf.physical_type());
    let target_bytes = element_bytes(table_type, purpose).ok_or_else(unsupported)?;
    if !matches!(Widening::of_stored(file_type, table_type), Some(Widening::Same | Widening::Scale(1))) {
        return Err(CpuReason::TypeDiffers { file: file_type.clone(), table: table_type.clone() });
    }
    let source_bytes = match leaf.physical_type() {
        Physical::BOOLEAN | Physical::BYTE_ARRAY => 0,
        Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::DOUBLE => 8,
        Physical::INT96 => 12,
        Physical::FIXED_LEN_BYTE_ARRAY => {
            leaf.type_length().try_into().ok().filter(|&size| size > 0).ok_or_else(unsupported)?
        }
    };
    let (conversion, parameter) = match (leaf.physical_type(), file_type, Class::of(file_type)) {
        (Physical::BOOLEAN, DataType::Boolean, _) => (Conversion::Bool, 0),
        (Physical::INT32, DataType::Date64, _) => return Err(unsupported()),
        (Physical::INT32 | Physical::INT64, _, Some(Class::Int { bytes, signed })) => {
            (if signed { Conversion::Signed } else { Conversion::Unsigned }, 8 * bytes.min(source_bytes))
        }
        (Physical::FLOAT, DataType::Float32, _) | (Physical::DOUBLE, DataType::Float64, _) => {
            (Conversion::Unsigned, 8 * source_bytes)
        }
        (Physical::INT96, DataType::Timestamp(unit, _), _) => {
            let tick = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            };
            (Conversion::Int96, tick)
        }
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, DataType::Decimal128(..), _) => {
            (Conversion::BigEndian, 0)
        }
        (Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY, DataType::Decimal256(..), _) => {
            (Conversion::WideBigEndian, 0)
        }
        (Physical::BYTE_ARRAY, DataType::Utf8View | DataType::BinaryView, _) => (Conversion::View, 0),
        (Physical::FIXED_LEN_BYTE_ARRAY, DataType::FixedSizeBinary(_), _) if purpose == Purpose::Compute => {
            (Conversion::View, 0)
        }
        (Physical::FIXED_LEN_BYTE_ARRAY, DataType::FixedSizeBinary(_) | DataType::Float16, _)
            if source_bytes == target_bytes =>
        {
            (Conversion::Copy, 0)
        }
        _ => return Err(unsupported()),
    };
    Ok(Layout { conversion: conversion as u32, source_bytes, target_bytes, parameter })
}
