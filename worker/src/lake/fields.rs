//! Makes the fields of a table's schema. All may be null, since nothing holds the files to the log's word.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use pagescan_format::types::{retyped, table_type};
use pagescan_protocol::lake::LakeField;

pub fn flat(name: &str, data_type: DataType) -> LakeField {
    let field = Arc::new(Field::new(name, data_type, true));
    LakeField { field, id: None, names: Vec::new(), default: None, children: Vec::new(), unreadable: None }
}

/// It passes for text.
pub fn unreadable(name: &str, type_name: &str) -> LakeField {
    LakeField { unreadable: Some(type_name.to_owned()), ..flat(name, DataType::Utf8) }
}

fn nested(name: &str, data_type: DataType, children: Vec<LakeField>) -> LakeField {
    match children.iter().find_map(|child| child.unreadable.as_ref()) {
        Some(type_name) => unreadable(name, type_name),
        None => LakeField { children, ..flat(name, data_type) },
    }
}

pub fn structure(name: &str, fields: Vec<LakeField>) -> LakeField {
    nested(name, DataType::Struct(fields.iter().map(|own| own.field.clone()).collect()), fields)
}

pub fn list(name: &str, item: LakeField) -> LakeField {
    nested(name, DataType::List(item.field.clone()), vec![item])
}

pub fn map(name: &str, key: LakeField, value: LakeField) -> LakeField {
    let pair = Fields::from(vec![Arc::new(key.field.as_ref().clone().with_nullable(false)), value.field.clone()]);
    nested(name, DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false), vec![key, value])
}

/// In the layout of a table's columns.
pub fn column(own: LakeField) -> LakeField {
    LakeField { field: retyped(&own.field, table_type(own.field.data_type())), ..own }
}

pub fn timestamp(unit: TimeUnit, in_utc: bool) -> DataType {
    DataType::Timestamp(unit, in_utc.then(|| "UTC".into()))
}

/// The types that both formats name alike.
pub fn primitive(type_name: &str) -> Option<DataType> {
    Some(match type_name {
        "boolean" => DataType::Boolean,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "string" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        other => decimal(other)?,
    })
}

/// From a name such as `decimal(10, 2)`.
fn decimal(type_name: &str) -> Option<DataType> {
    let (precision, scale) = type_name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=38).contains(&precision) && scale <= precision).then_some(DataType::Decimal128(precision, scale as i8))
}
