//! The partial state of ungrouped aggregates, into which both the CPU and the GPU path merge.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use pagescan_shared::expr::{Aggregate, Function};
use pagescan_shared::value::{Value, repeated};

use crate::Result;

pub struct Partials<'a> {
    aggregates: &'a [Aggregate],
    states: Vec<Option<Value>>,
}

impl<'a> Partials<'a> {
    pub fn new(aggregates: &'a [Aggregate]) -> Self {
        let empty = |aggregate: &Aggregate| (aggregate.function == Function::Count).then_some(Value::Int(0));
        Self { aggregates, states: aggregates.iter().map(empty).collect() }
    }

    /// Merges the aggregate of some more rows.
    pub fn merge(&mut self, at: usize, value: Value) {
        self.states[at] = Some(match (self.aggregates[at].function, self.states[at].take(), value) {
            (_, None, value) => value,
            (Function::Min, Some(state), value) => state.min(value),
            (Function::Max, Some(state), value) => state.max(value),
            (_, Some(Value::Int(state)), Value::Int(value)) => Value::Int(state.wrapping_add(value)),
            (_, Some(Value::Float(state)), Value::Float(value)) => Value::Float(state + value),
            (_, Some(state), value) => unreachable!("{state:?} and {value:?} are not sums of one type"),
        });
    }

    /// One row. A sum is cut to its state's width, which is how it wraps.
    pub fn finish(self, schema: SchemaRef) -> Result<RecordBatch> {
        let array =
            |(state, aggregate): (&Option<Value>, &Aggregate)| repeated(state.as_ref(), &aggregate.state_type, 1);
        let columns = self.states.iter().zip(self.aggregates).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
