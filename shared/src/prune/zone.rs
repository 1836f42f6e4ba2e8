//! What is known of a column's values within some rows.

use std::sync::Arc;

use crate::value::Value;

/// From `min` to `max`, both included. `None` is no bound.
#[derive(Debug, Clone, Default)]
pub struct Interval {
    pub min: Option<Value>,
    pub max: Option<Value>,
    /// Sorted values that are known not to occur.
    pub absent: Option<Arc<[Value]>>,
}

impl Interval {
    pub fn new(min: Option<Value>, max: Option<Value>) -> Self {
        Self { min, max, absent: None }
    }

    /// The interval's only value, if it has just one.
    pub fn point(&self) -> Option<&Value> {
        self.min.as_ref().filter(|_| self.min == self.max)
    }

    /// Those of these sorted values that may occur.
    pub fn possible<'a>(&'a self, values: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        let from_min = &values[values.partition_point(|value| Some(value) < self.min.as_ref())..];
        let within = from_min.iter().take_while(|&value| self.max.as_ref().is_none_or(|max| value <= max));
        within.filter(|value| self.absent.as_ref().is_none_or(|absent| absent.binary_search(value).is_err()))
    }
}

/// Everything that a column may hold there.
#[derive(Debug, Clone)]
pub struct Zone {
    pub null: bool,
    /// Bounds leave NaN out, and it sorts beyond either end.
    pub nan: bool,
    /// `None` if every row is null.
    pub values: Option<Interval>,
}

impl Zone {
    pub const UNKNOWN: Self =
        Self { null: true, nan: false, values: Some(Interval { min: None, max: None, absent: None }) };

    pub fn constant(value: Option<Value>) -> Self {
        Self {
            null: value.is_none(),
            nan: false,
            values: value.map(|value| Interval::new(Some(value.clone()), Some(value))),
        }
    }

    /// The zone of both one's rows. Where either lacks a bound, so does it.
    pub fn hull(self, other: Self) -> Self {
        let values = match (self.values, other.values) {
            (Some(left), Some(right)) => Some(Interval::new(
                left.min.min(right.min),
                left.max.zip(right.max).map(|(left, right)| left.max(right)),
            )),
            (left, right) => left.or(right),
        };
        Self { null: self.null || other.null, nan: self.nan || other.nan, values }
    }
}
