//! Arrow types: the layouts that tables and clients use, and which types widen to which.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};

/// The same values without views, dictionaries, runs or small decimals, which not every client reads.
pub fn plain_type(data_type: &DataType) -> DataType {
    map_leaves(data_type, &|leaf| match leaf {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        other => other.clone(),
    })
}

pub fn plain_schema(schema: &Schema) -> Schema {
    let fields = schema.fields().iter().map(|field| retyped(field, plain_type(field.data_type())));
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone())
}

/// The one layout that a table uses for these values, however the file's writer held them.
pub fn table_type(data_type: &DataType) -> DataType {
    let narrow = map_leaves(&plain_type(data_type), &|leaf| match leaf {
        DataType::LargeUtf8 => DataType::Utf8,
        DataType::LargeBinary => DataType::Binary,
        other => other.clone(),
    });
    match narrow {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        other => other,
    }
}

pub fn retyped(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}

/// In the order of a Parquet schema's leaves.
pub fn leaf_types(data_type: &DataType) -> Vec<&DataType> {
    match data_type {
        DataType::Struct(fields) => fields.iter().flat_map(|field| leaf_types(field.data_type())).collect(),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => leaf_types(item.data_type()),
        leaf => vec![leaf],
    }
}

pub fn map_leaves(data_type: &DataType, change: &dyn Fn(&DataType) -> DataType) -> DataType {
    let child = |field: &FieldRef| retyped(field, map_leaves(field.data_type(), change));
    match data_type {
        DataType::Dictionary(_, values) => map_leaves(values, change),
        DataType::RunEndEncoded(_, values) => map_leaves(values.data_type(), change),
        DataType::List(item) | DataType::ListView(item) => DataType::List(child(item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(child(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(child(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        leaf => change(leaf),
    }
}

/// For a field in the layout of [`table_type`]. The leaves come in the order of a Parquet schema's.
pub fn map_leaf_fields(field: &FieldRef, change: &mut dyn FnMut(&FieldRef) -> FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(map_leaf_fields(item, change)),
        DataType::LargeList(item) => DataType::LargeList(map_leaf_fields(item, change)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(map_leaf_fields(item, change), *size),
        DataType::Map(entries, sorted) => DataType::Map(map_leaf_fields(entries, change), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|own| map_leaf_fields(own, change)).collect()),
        _ => return change(field),
    };
    retyped(field, data_type)
}

/// The field of a list's elements, whatever the kind of list.
pub fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

const UUID: &str = "arrow.uuid";

pub fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some(UUID)
}

/// Marks a field of 16 bytes as Arrow's extension type for UUIDs.
pub fn as_uuid(mut field: Field) -> Field {
    field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY.to_owned(), UUID.to_owned());
    field.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY.to_owned(), String::new());
    field
}

/// How values of a type are compared and held in a [`crate::value::Value`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Bool,
    /// Integers, decimals, dates and times, with their Arrow width.
    Int {
        bytes: u32,
        signed: bool,
    },
    Float {
        bytes: u32,
    },
    Bytes,
}

impl Class {
    /// `None` for a type that pushed-down expressions do not handle.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let bytes = data_type.primitive_width().unwrap_or(0) as u32;
        Some(match data_type {
            Boolean => Class::Bool,
            Int8 | Int16 | Int32 | Int64 | Decimal128(..) => Class::Int { bytes, signed: true },
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => Class::Int { bytes, signed: true },
            UInt8 | UInt16 | UInt32 | UInt64 => Class::Int { bytes, signed: false },
            Float32 | Float64 => Class::Float { bytes },
            Utf8View | BinaryView | FixedSizeBinary(_) => Class::Bytes,
            _ => return None,
        })
    }
}

/// A change of type that keeps the order of values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Widening {
    /// The same value.
    Same,
    /// The stored integer times this, which always fits.
    Scale(i128),
    /// A finer unit of time. The product may overflow.
    Unit(i128),
    /// To the nearest double.
    Double,
}

impl Widening {
    /// From a file's type to its table's. There a timestamp without a zone is in UTC, and bytes may be text.
    pub fn of_stored(file: &DataType, table: &DataType) -> Option<Self> {
        match (file, table) {
            (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
                Self::between(&DataType::Timestamp(*unit, zone.clone()), table)
            }
            (DataType::BinaryView, DataType::Utf8View) => Some(Widening::Same),
            _ => Self::between(file, table),
        }
    }

    pub fn between(from: &DataType, to: &DataType) -> Option<Self> {
        use DataType::*;
        let finer = |from: &TimeUnit, to: &TimeUnit| match ticks_per_second(*to) / ticks_per_second(*from) {
            0 => None,
            1 => Some(Widening::Same),
            factor => Some(Widening::Unit(factor)),
        };
        match (from, to) {
            _ if from == to => Some(Widening::Same),
            (Utf8View, BinaryView) => Some(Widening::Same),
            (Float32, Float64) => Some(Widening::Double),
            (_, Float64) if from.is_integer() => Some(Widening::Double),
            _ if from.is_integer() && to.is_integer() => {
                let holds_sign = to.is_signed_integer() || from.is_unsigned_integer();
                (holds_sign && to.primitive_width() > from.primitive_width()).then_some(Widening::Same)
            }
            (_, Decimal128(precision, scale)) => {
                let (from_precision, from_scale) = decimal_digits(from)?;
                let added = u32::try_from(i32::from(*scale) - from_scale).ok()?;
                (from_precision + added <= u32::from(*precision)).then(|| Widening::Scale(10_i128.pow(added)))
            }
            (Timestamp(from, from_zone), Timestamp(to, to_zone)) if from_zone.is_some() == to_zone.is_some() => {
                finer(from, to)
            }
            (Duration(from), Duration(to)) | (Time32(from) | Time64(from), Time32(to) | Time64(to)) => finer(from, to),
            _ => None,
        }
    }
}

pub fn ticks_per_second(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// The precision and scale of the smallest decimal that holds every value of an exact number type.
pub fn decimal_digits(data_type: &DataType) -> Option<(u32, i32)> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal128(precision, scale) => (u32::from(*precision), i32::from(*scale)),
        _ => return None,
    })
}
