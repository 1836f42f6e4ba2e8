//! A file's statistics, as far as every writer gets them right.

use arrow::datatypes::DataType;
use pagescan_format::value::Value;
use pagescan_protocol::lake::ColumnBounds;
use serde_json::Value as Json;

use super::schema::Column;
use crate::lake::values;

/// In microseconds. Writers cut a timestamp to milliseconds, and the offset of its zone to minutes.
const TIME_SLACK: i128 = 60_000_000;

pub fn of(stated: &Json, columns: &[Column]) -> Vec<ColumnBounds> {
    let bounds = |(column, own): (usize, &Column)| {
        let (data_type, name) = (own.field.field.data_type(), own.stored_name.as_str());
        let bound = |key: &str, side: i128| widened(values::from_json(&stated[key][name], data_type)?, data_type, side);
        let (min, max) = (bound("minValues", -1), bound("maxValues", 1));
        let may_be_null = stated["nullCount"][name].as_u64() != Some(0);
        (min.is_some() || max.is_some() || !may_be_null).then_some(ColumnBounds { column, min, max, may_be_null })
    };
    let is_flat = |(_, own): &(usize, &Column)| own.field.children.is_empty() && own.field.unreadable.is_none();
    columns.iter().enumerate().filter(is_flat).filter_map(bounds).collect()
}

/// Floats leave NaN out, and some writers pass decimals through a float.
fn widened(bound: Value, data_type: &DataType, side: i128) -> Option<Value> {
    match (bound, data_type) {
        (Value::Int(time), DataType::Timestamp(..)) => Some(Value::Int(time + side * TIME_SLACK)),
        // A maximum may be cut short, and then end in a mark that is not the greatest. No text has the byte 0xff.
        (Value::Bytes(text), DataType::Utf8View) if side > 0 => {
            let text = std::str::from_utf8(&text).ok()?.trim_end_matches(['\u{7f}', '\u{fffd}']);
            Some(Value::Bytes([text.as_bytes(), &[0xff]].concat().into()))
        }
        (bound, DataType::Utf8View | DataType::Date32) => Some(bound),
        (bound, _) => data_type.is_integer().then_some(bound),
    }
}
