//! Partial aggregates over Arrow arrays.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use pagescan_protocol::expr::{Aggregate, Aggregation, Expr};

use super::evaluate::{self, with_integers};
use super::groups::Groups;
use crate::Result;
use crate::task::columns::Columns;
use crate::task::partial::{Merge, State, to_array, to_batches, total_order};

pub fn run(aggregation: &Aggregation, columns: Columns, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let Aggregation { keys, aggregates } = aggregation;
    let owners = Vec::from_iter((0..aggregates.len()).map(|at| owner(aggregates, at)));
    let mut groups = (!keys.is_empty()).then(Groups::default);
    let mut states = vec![vec![State::default(); usize::from(groups.is_none())]; aggregates.len()];
    for mut piece in columns.pieces() {
        let keys = keys.iter().map(|key| evaluate::array(key, &piece)).collect::<Result<Vec<_>>>()?;
        let numbers = groups.as_mut().map(|groups| groups.number(&keys)).transpose()?;
        for (at, aggregate) in aggregates.iter().enumerate().filter(|&(at, _)| owners[at] == at) {
            states[at].resize(groups.as_ref().map_or(1, Groups::count), State::default());
            let array = evaluate::array(&aggregate.argument, &piece)?;
            accumulate(Merge::of(aggregate), &array, numbers.as_deref(), &mut states[at])?;
            piece.computed.push((&aggregate.argument, array));
        }
    }
    let mut arrays = groups.map_or(Ok(Vec::new()), |groups| groups.into_keys(&schema.fields()[..keys.len()]))?;
    for (aggregate, owner) in aggregates.iter().zip(owners) {
        arrays.push(to_array(aggregate, &states[owner])?);
    }
    to_batches(arrays, schema)
}

/// The aggregate whose states serve the one at this position. A sum of a column counts its values too.
fn owner(aggregates: &[Aggregate], at: usize) -> usize {
    let column = |aggregate: &Aggregate| match &aggregate.argument {
        Expr::Column(column) => Some(*column),
        _ => None,
    };
    let adds = |aggregate: &Aggregate| matches!(Merge::of(aggregate), Merge::IntegerSum | Merge::FloatSum);
    let own = &aggregates[at];
    let can_share = column(own).is_some() && (adds(own) || Merge::of(own) == Merge::Count);
    aggregates.iter().position(|other| can_share && adds(other) && column(other) == column(own)).unwrap_or(at)
}

/// `groups` has each row's place in `states`, unless there is only one.
fn accumulate(merge: Merge, array: &ArrayRef, groups: Option<&[u32]>, states: &mut [State]) -> Result<()> {
    match merge {
        Merge::Count => add_rows(Merge::Count, array, |_| 0, groups, states),
        _ if array.data_type().is_floating() => {
            let doubles = cast(array, &DataType::Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>().values();
            match merge {
                Merge::FloatSum => {
                    add_rows(Merge::FloatSum, array, |row| doubles[row].to_bits().into(), groups, states)
                }
                _ => add_rows(merge, array, |row| total_order(doubles[row].to_bits() as i64).into(), groups, states),
            }
        }
        Merge::IntegerSum => with_integers!(array, value => add_rows(Merge::IntegerSum, array, value, groups, states))?,
        _ => with_integers!(array, value => add_rows(merge, array, value, groups, states))?,
    }
    Ok(())
}

/// Inlined, so that a constant `merge` leaves no choice within the loops.
#[inline(always)]
fn add_rows(
    merge: Merge,
    array: &ArrayRef,
    value: impl Fn(usize) -> i128,
    groups: Option<&[u32]>,
    states: &mut [State],
) {
    let one = |row: usize| State { value: value(row), count: 1, overflowed: false };
    let runs = array.nulls().map_or(vec![(0, array.len())], |nulls| nulls.valid_slices().collect());
    for (start, end) in runs {
        match groups {
            Some(groups) => {
                for (row, &group) in (start..end).zip(&groups[start..end]) {
                    merge.add(&mut states[group as usize], one(row));
                }
            }
            None => {
                let mut state = states[0];
                for row in start..end {
                    merge.add(&mut state, one(row));
                }
                states[0] = state;
            }
        }
    }
}
