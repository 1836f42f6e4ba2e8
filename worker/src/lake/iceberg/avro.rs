//! The records of manifests and manifest lists, read by their fields' names.

use apache_avro::types::Value;

use crate::Result;
use crate::lake::read::unparsable;

#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [(String, Value)]);

/// `None` for a null.
fn present(value: &Value) -> Option<&Value> {
    match value {
        Value::Union(_, inner) => present(inner),
        Value::Null => None,
        value => Some(value),
    }
}

pub fn number(value: &Value) -> Option<i64> {
    match present(value)? {
        Value::Int(number) => Some((*number).into()),
        Value::Long(number) => Some(*number),
        _ => None,
    }
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| unparsable(format!("a record lacks its {name}")))
}

impl<'a> Record<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        if let Value::Record(fields) = present(value)? { Some(Self(fields)) } else { None }
    }

    pub fn get(self, name: &str) -> Option<&'a Value> {
        present(&self.0.iter().find(|(own, _)| own == name)?.1)
    }

    pub fn record(self, name: &str) -> Result<Self> {
        required(self.get(name).and_then(Self::of), name)
    }

    pub fn number(self, name: &str) -> Option<i64> {
        number(self.get(name)?)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        if let Value::String(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn bytes(self, name: &str) -> Option<&'a [u8]> {
        if let Value::Bytes(bytes) = self.get(name)? { Some(bytes) } else { None }
    }

    pub fn items(self, name: &str) -> &'a [Value] {
        if let Some(Value::Array(items)) = self.get(name) { items } else { &[] }
    }

    /// A map from field ids, which Avro holds as a list of records with a `key` and a `value`.
    pub fn by_id(self, name: &str) -> impl Iterator<Item = (i64, Record<'a>)> + use<'a> {
        self.items(name).iter().filter_map(Self::of).filter_map(|pair| Some((pair.number("key")?, pair)))
    }
}
