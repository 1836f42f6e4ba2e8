//! Single values, in the order that SQL gives them.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryViewArray, BooleanArray, FixedSizeBinaryArray, make_array, new_null_array,
};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use bytes::Bytes;
use pagescan_error::{Error, Result};
use parquet::basic::Type as Physical;
use serde::{Deserialize, Serialize};

use crate::types::{Class, Widening};

/// A value that is not null. Its type is kept beside it, and only values of one type are compared.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Value {
    Bool(bool),
    Int(i128),
    Float(f64),
    Bytes(Bytes),
}

/// An integer that sorts as SQL sorts floats: IEEE total order, except that -0.0 equals 0.0.
pub fn float_key(value: f64) -> i64 {
    let bits = if value == 0.0 { 0 } else { value.to_bits() as i64 };
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Value::Bytes(left), Value::Bytes(right)) => left.cmp(right),
            _ => self.key().cmp(&other.key()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Value {
    /// Bytes that are not valid as `data_type`, such as a shortened bound, show in hexadecimal.
    pub fn display(&self, data_type: &DataType) -> String {
        let array = repeated(Some(self), data_type, 1).or_else(|_| repeated(Some(self), &DataType::BinaryView, 1));
        array.ok().and_then(|array| array_value_to_string(&array, 0).ok()).unwrap_or_else(|| format!("{self:?}"))
    }

    /// An integer that sorts as the value does. Bytes have none.
    #[inline]
    pub fn key(&self) -> Option<i128> {
        match self {
            Value::Bool(value) => Some(i128::from(*value)),
            Value::Int(value) => Some(*value),
            Value::Float(value) => Some(i128::from(float_key(*value))),
            Value::Bytes(_) => None,
        }
    }

    /// Reads a bound from statistics or a column index. `None` if it says nothing that can be trusted.
    pub fn from_bound(bytes: &[u8], physical: Physical, data_type: &DataType) -> Option<Self> {
        let value = match (Class::of(data_type)?, physical) {
            (Class::Bool, Physical::BOOLEAN) => Value::Bool(*bytes.first()? != 0),
            (Class::Int { bytes: width, signed }, Physical::INT32 | Physical::INT64) => {
                let value = match (physical, signed) {
                    (Physical::INT32, true) => i128::from(i32::from_le_bytes(bytes.try_into().ok()?)),
                    (Physical::INT32, false) => i128::from(u32::from_le_bytes(bytes.try_into().ok()?)),
                    (_, true) => i128::from(i64::from_le_bytes(bytes.try_into().ok()?)),
                    (_, false) => i128::from(u64::from_le_bytes(bytes.try_into().ok()?)),
                };
                // A bound outside the type is of values that change when they are decoded.
                let above = value >> (8 * width - u32::from(signed)).min(127);
                let rescaled = physical == Physical::INT32 && *data_type == DataType::Date64;
                if !matches!(above, 0 | -1) {
                    return None;
                }
                Value::Int(if rescaled { value * 86_400_000 } else { value })
            }
            (Class::Int { bytes: 16, .. }, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => {
                let sign = i128::from(*bytes.first()? as i8 >> 7);
                let append = |value: i128, &byte: &u8| value.checked_mul(256).map(|high| high | i128::from(byte));
                Value::Int(bytes.iter().try_fold(sign, append)?)
            }
            (Class::Float { .. }, Physical::FLOAT) => Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            (Class::Float { .. }, Physical::DOUBLE) => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            (Class::Bytes, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => {
                Value::Bytes(Bytes::copy_from_slice(bytes))
            }
            _ => return None,
        };
        (!matches!(value, Value::Float(float) if float.is_nan())).then_some(value)
    }

    pub fn widen(self, widening: Widening) -> Option<Self> {
        Some(match (self, widening) {
            (Value::Int(value), Widening::Scale(factor) | Widening::Unit(factor)) => {
                Value::Int(value.checked_mul(factor)?)
            }
            (Value::Int(value), Widening::Double) => Value::Float(value as f64),
            (value, _) => value,
        })
    }

    /// The value as Arrow stores it at this width. Bytes are themselves.
    pub fn to_le_bytes(&self, width: usize) -> Vec<u8> {
        match self {
            Value::Bool(value) => vec![u8::from(*value)],
            Value::Int(value) => value.to_le_bytes()[..width].to_vec(),
            Value::Float(value) if width == 4 => (*value as f32).to_le_bytes().to_vec(),
            Value::Float(value) => value.to_le_bytes().to_vec(),
            Value::Bytes(bytes) => bytes.to_vec(),
        }
    }
}

/// An array that holds one value, or null, `rows` times.
pub fn repeated(value: Option<&Value>, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
    let Some(value) = value else { return Ok(new_null_array(data_type, rows)) };
    Ok(match (value, data_type) {
        (Value::Bool(value), DataType::Boolean) => Arc::new(BooleanArray::from(vec![*value; rows])),
        (Value::Bytes(bytes), DataType::FixedSizeBinary(size)) => {
            Arc::new(FixedSizeBinaryArray::try_new(*size, Buffer::from_vec(bytes.repeat(rows)), None)?)
        }
        (Value::Bytes(bytes), _) => {
            let one = BinaryViewArray::from_iter_values([bytes]);
            let all = BinaryViewArray::try_new(vec![one.views()[0]; rows].into(), one.data_buffers().to_vec(), None)?;
            if *data_type == DataType::Utf8View { Arc::new(all.to_string_view()?) } else { Arc::new(all) }
        }
        _ => {
            let width = data_type.primitive_width().filter(|&width| width <= 16);
            let width = width.ok_or_else(|| Error::internal(format!("{value:?} is not of type {data_type}")))?;
            let mut values = MutableBuffer::new(width * rows);
            values.repeat_slice_n_times(&value.to_le_bytes(width), rows);
            make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values.into()).build()?)
        }
    })
}
