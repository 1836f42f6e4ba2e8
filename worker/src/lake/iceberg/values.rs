//! Iceberg's forms of a single value: JSON for a default, bytes for a bound, and Avro for a partition's value.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use arrow::datatypes::{DataType, Field};
use bytes::Bytes;
use pagescan_format::types::Class;
use pagescan_format::value::Value;
use pagescan_protocol::lake::LakeField;
use parquet::basic::Type as Physical;
use uuid::Uuid;

use crate::Result;
use crate::lake::read::unparsable;
use crate::lake::{fields, values};

const TYPE_KEY: &str = "iceberg.type";

/// It is text, as in Spark. The mark says that the log's values for it are not.
pub fn uuid_field(name: &str) -> LakeField {
    let mark = HashMap::from([(TYPE_KEY.to_owned(), "uuid".to_owned())]);
    LakeField {
        field: Arc::new(Field::new(name, DataType::Utf8, true).with_metadata(mark)),
        ..fields::flat(name, DataType::Utf8)
    }
}

fn is_uuid(field: &Field) -> bool {
    field.metadata().contains_key(TYPE_KEY)
}

pub fn default(json: &serde_json::Value, data_type: &DataType) -> Option<Value> {
    let (DataType::Binary | DataType::FixedSizeBinary(_)) = data_type else {
        return values::from_json(json, data_type);
    };
    let (pairs, []) = json.as_str()?.as_bytes().as_chunks::<2>() else { return None };
    let bytes = pairs.iter().map(|pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok());
    fitting(Value::Bytes(bytes.collect::<Option<Vec<_>>>()?.into()), &Field::new("", data_type.clone(), true))
}

/// `None` if it is of no use. Floats leave NaN out, and writers have not agreed on the order of UUIDs.
pub fn bound(bytes: &[u8], column: &LakeField) -> Option<Value> {
    let data_type = column.field.data_type();
    let physical = match (data_type, bytes.len()) {
        _ if is_uuid(&column.field) || column.unreadable.is_some() => return None,
        (DataType::Decimal128(..) | DataType::Utf8View | DataType::BinaryView, _) => Physical::BYTE_ARRAY,
        // A long may have been an int when the file was written, and a timestamp may have been a date.
        (DataType::Int32 | DataType::Int64 | DataType::Date32, 4) => Physical::INT32,
        (DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..), 8) => Physical::INT64,
        _ => return None,
    };
    Value::from_bound(bytes, physical, data_type)
}

/// `None` is null.
pub fn from_avro(value: &Avro) -> Result<Option<Value>> {
    let bytes = |bytes: &[u8]| Value::Bytes(Bytes::copy_from_slice(bytes));
    Ok(Some(match value {
        Avro::Null => return Ok(None),
        Avro::Union(_, inner) => return from_avro(inner),
        Avro::Boolean(value) => Value::Bool(*value),
        Avro::Int(value) | Avro::Date(value) => Value::Int((*value).into()),
        Avro::Long(value)
        | Avro::TimeMicros(value)
        | Avro::TimestampMicros(value)
        | Avro::TimestampNanos(value)
        | Avro::LocalTimestampMicros(value)
        | Avro::LocalTimestampNanos(value) => Value::Int((*value).into()),
        Avro::Float(value) => Value::Float((*value).into()),
        Avro::Double(value) => Value::Float(*value),
        Avro::String(text) => bytes(text.as_bytes()),
        Avro::Bytes(own) | Avro::Fixed(_, own) => bytes(own),
        Avro::Uuid(id) => bytes(id.as_bytes()),
        Avro::Decimal(decimal) => {
            let stored = Vec::<u8>::try_from(decimal).map_err(unparsable)?;
            decimal_of(&stored).ok_or_else(|| unparsable("a partition's decimal is too long"))?
        }
        other => return Err(unparsable(format!("a partition has the value {other:?}"))),
    }))
}

fn decimal_of(bytes: &[u8]) -> Option<Value> {
    Value::from_bound(bytes, Physical::BYTE_ARRAY, &DataType::Decimal128(38, 0))
}

/// A value as its column holds it. `None` if it is of another type.
pub fn fitting(value: Value, field: &Field) -> Option<Value> {
    match (value, field.data_type()) {
        (Value::Bytes(id), _) if is_uuid(field) && id.len() == 16 => {
            Some(Value::Bytes(Uuid::from_slice(&id).ok()?.to_string().into()))
        }
        (Value::Bytes(bytes), DataType::Decimal128(..)) => decimal_of(&bytes),
        (Value::Bytes(bytes), DataType::FixedSizeBinary(size)) if bytes.len() != *size as usize => None,
        (value @ Value::Bytes(_), DataType::Binary) => Some(value),
        (value, data_type) => match (&value, Class::of(data_type)?) {
            (Value::Bool(_), Class::Bool)
            | (Value::Int(_), Class::Int { .. })
            | (Value::Float(_), Class::Float { .. })
            | (Value::Bytes(_), Class::Bytes) => Some(value),
            _ => None,
        },
    }
}
