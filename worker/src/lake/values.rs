//! Values that a log holds as text: partition values, defaults and bounds.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{Parser, parse_decimal, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Time64MicrosecondType, TimeUnit};
use bytes::Bytes;
use pagescan_format::value::Value;

/// A time without a zone is in UTC.
pub fn parse(text: &str, data_type: &DataType) -> Option<Value> {
    use DataType::*;
    Some(match data_type {
        Utf8 | Utf8View | Binary | BinaryView => Value::Bytes(Bytes::copy_from_slice(text.as_bytes())),
        Boolean => Value::Bool(text.to_ascii_lowercase().parse().ok()?),
        Int8 => Value::Int(text.parse::<i8>().ok()?.into()),
        Int16 => Value::Int(text.parse::<i16>().ok()?.into()),
        Int32 => Value::Int(text.parse::<i32>().ok()?.into()),
        Int64 => Value::Int(text.parse::<i64>().ok()?.into()),
        Float32 => Value::Float(text.parse::<f32>().ok()?.into()),
        Float64 => Value::Float(text.parse().ok()?),
        Decimal128(precision, scale) => Value::Int(parse_decimal::<Decimal128Type>(text, *precision, *scale).ok()?),
        Date32 => Value::Int(Date32Type::parse(text)?.into()),
        Time64(TimeUnit::Microsecond) => Value::Int(Time64MicrosecondType::parse(text)?.into()),
        Timestamp(unit, _) => {
            let time = string_to_datetime(&"+00:00".parse::<Tz>().ok()?, text).ok()?;
            let ticks =
                if *unit == TimeUnit::Nanosecond { time.timestamp_nanos_opt()? } else { time.timestamp_micros() };
            Value::Int(ticks.into())
        }
        _ => return None,
    })
}

/// A string, a number or a boolean.
pub fn from_json(json: &serde_json::Value, data_type: &DataType) -> Option<Value> {
    match json {
        serde_json::Value::String(text) => parse(text, data_type),
        serde_json::Value::Number(_) | serde_json::Value::Bool(_) => parse(&json.to_string(), data_type),
        _ => None,
    }
}
