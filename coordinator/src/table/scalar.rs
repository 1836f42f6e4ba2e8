//! The engine's scalars as the values that statistics, partitions and pushed-down expressions hold.

use bytes::Bytes;
use datafusion::scalar::ScalarValue;
use pagescan_format::value::Value;

/// The inner `None` is null.
pub fn scalar_value(scalar: &ScalarValue) -> Option<Option<Value>> {
    use ScalarValue::*;
    fn int(value: &Option<impl Into<i128> + Copy>) -> Option<Value> {
        value.map(|value| Value::Int(value.into()))
    }
    Some(match scalar {
        Boolean(value) => value.map(Value::Bool),
        Int8(value) => int(value),
        Int16(value) => int(value),
        Int32(value) | Date32(value) | Time32Second(value) | Time32Millisecond(value) => int(value),
        Int64(value) | Date64(value) | Time64Microsecond(value) | Time64Nanosecond(value) => int(value),
        TimestampSecond(value, _)
        | TimestampMillisecond(value, _)
        | TimestampMicrosecond(value, _)
        | TimestampNanosecond(value, _) => int(value),
        DurationSecond(value) | DurationMillisecond(value) | DurationMicrosecond(value) | DurationNanosecond(value) => {
            int(value)
        }
        UInt8(value) => int(value),
        UInt16(value) => int(value),
        UInt32(value) => int(value),
        UInt64(value) => int(value),
        Decimal128(value, ..) => int(value),
        Float32(value) => value.map(|value| Value::Float(value.into())),
        Float64(value) => value.map(Value::Float),
        Utf8(text) | Utf8View(text) => text.clone().map(|text| Value::Bytes(text.into())),
        Binary(bytes) | BinaryView(bytes) | FixedSizeBinary(_, bytes) => {
            bytes.clone().map(|bytes| Value::Bytes(Bytes::from(bytes)))
        }
        _ => return None,
    })
}
