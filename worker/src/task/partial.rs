//! The partial states of aggregates, into which both the CPU and the GPU path merge.

use arrow::array::{ArrayData, ArrayRef, RecordBatch, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, SchemaRef};
use pagescan_protocol::expr::{Aggregate, Function, sum_overflow};

use super::columns::BATCH_ROWS;
use crate::{Error, Result};

/// One aggregate of one group. A sum of floats is held as its bits, and other floats as their [`total_order`].
#[derive(Debug, Clone, Copy, Default)]
pub struct State {
    pub value: i128,
    /// Of values that are not null.
    pub count: u64,
    /// Whether a sum has passed 128 bits.
    pub overflowed: bool,
}

/// How two states combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    Count,
    IntegerSum,
    FloatSum,
    Least,
    Greatest,
}

/// From a double's bits to an integer that sorts in IEEE total order, and back.
pub fn total_order(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Merge {
    pub fn of(aggregate: &Aggregate) -> Self {
        match aggregate.function {
            Function::Count | Function::CountOrNull => Merge::Count,
            Function::Sum if aggregate.state_type.is_floating() => Merge::FloatSum,
            Function::Sum => Merge::IntegerSum,
            Function::Min => Merge::Least,
            Function::Max => Merge::Greatest,
        }
    }

    #[inline]
    pub fn add(self, state: &mut State, other: State) {
        let float = |bits: i128| f64::from_bits(bits as u64);
        state.value = match self {
            _ if other.count == 0 => return,
            Merge::Count => 0,
            Merge::IntegerSum => {
                let (sum, overflowed) = state.value.overflowing_add(other.value);
                state.overflowed |= overflowed;
                sum
            }
            _ if state.count == 0 => other.value,
            Merge::FloatSum => (float(state.value) + float(other.value)).to_bits().into(),
            Merge::Least => state.value.min(other.value),
            Merge::Greatest => state.value.max(other.value),
        };
        state.count += other.count;
    }
}

fn fits(sum: &State, data_type: &DataType) -> bool {
    match data_type {
        DataType::Int64 => i64::try_from(sum.value).is_ok(),
        DataType::UInt64 => u64::try_from(sum.value).is_ok(),
        _ => !sum.overflowed,
    }
}

/// An element for each group.
pub fn to_array(aggregate: &Aggregate, states: &[State]) -> Result<ArrayRef> {
    let (merge, data_type) = (Merge::of(aggregate), &aggregate.state_type);
    let width = data_type.primitive_width().unwrap_or_default();
    let mut values = MutableBuffer::new(width * states.len());
    for state in states {
        let float = || f64::from_bits(total_order(state.value as i64) as u64);
        let value = match (merge, data_type) {
            (Merge::Count, _) => state.count.into(),
            (Merge::Least | Merge::Greatest, DataType::Float32) => (float() as f32).to_bits().into(),
            (Merge::Least | Merge::Greatest, DataType::Float64) => float().to_bits().into(),
            (Merge::IntegerSum, _) if !fits(state, data_type) => return Err(Error::invalid(sum_overflow(data_type))),
            _ => state.value,
        };
        values.extend_from_slice(&value.to_le_bytes()[..width]);
    }
    let valid = |state: &State| state.count > 0 || aggregate.function == Function::Count;
    let nulls = NullBuffer::from_iter(states.iter().map(valid));
    let data = ArrayData::builder(data_type.clone()).len(states.len()).add_buffer(values.into()).nulls(Some(nulls));
    Ok(make_array(data.build()?))
}

/// `columns` are the keys and then the states.
pub fn to_batches(columns: Vec<ArrayRef>, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let all = RecordBatch::try_new(schema.clone(), columns)?;
    let rows = all.num_rows();
    Ok((0..rows).step_by(BATCH_ROWS).map(|start| all.slice(start, BATCH_ROWS.min(rows - start))).collect())
}
