//! What is known of a column's values within some rows.

use std::sync::Arc;

use crate::value::Value;

/// Values that are known not to occur.
#[derive(Debug, Clone)]
pub struct Absent {
    /// Sorted. The zones of a chunk's pages share them.
    pub asked: Arc<[Value]>,
    /// The sorted positions of those that may occur after all.
    pub except: Arc<[usize]>,
}

/// From `min` to `max`, both included. `None` is no bound.
#[derive(Debug, Clone, Default)]
pub struct Interval {
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub absent: Option<Absent>,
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
        within.filter(|value| !self.lacks(value))
    }

    /// Whether a filter has ruled the value out.
    pub fn lacks(&self, value: &Value) -> bool {
        let Some(Absent { asked, except }) = &self.absent else { return false };
        asked.binary_search(value).is_ok_and(|at| except.binary_search(&at).is_err())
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
