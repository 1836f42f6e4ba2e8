//! Partial aggregates over Arrow arrays.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use pagescan_protocol::expr::Aggregation;

use super::evaluate::{self, with_integers};
use crate::Result;
use crate::task::columns::Columns;
use crate::task::partial::{Merge, State, to_array, to_batches, total_order};

pub fn run(aggregation: &Aggregation, columns: Columns, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let Aggregation { keys, aggregates } = aggregation;
    let mut groups = (!keys.is_empty()).then(|| Groups::new(schema, keys.len())).transpose()?;
    let mut states = vec![vec![State::default(); usize::from(groups.is_none())]; aggregates.len()];
    for mut piece in columns.pieces() {
        let keys = keys.iter().map(|key| evaluate::array(key, &piece)).collect::<Result<Vec<_>>>()?;
        let numbers = groups.as_mut().map(|groups| groups.number(&keys)).transpose()?;
        for (aggregate, states) in aggregates.iter().zip(&mut states) {
            states.resize(groups.as_ref().map_or(1, |groups| groups.numbers.len()), State::default());
            let array = evaluate::array(&aggregate.argument, &piece)?;
            accumulate(Merge::of(aggregate), &array, numbers.as_deref(), states)?;
            piece.computed.push((&aggregate.argument, array));
        }
    }
    let mut arrays = groups.map_or(Ok(Vec::new()), |groups| groups.converter.convert_rows(&groups.keys))?;
    for (aggregate, states) in aggregates.iter().zip(&states) {
        arrays.push(to_array(aggregate, states)?);
    }
    to_batches(arrays, schema)
}

/// Numbers groups in the order in which they first appear.
struct Groups {
    converter: RowConverter,
    keys: Rows,
    numbers: HashMap<Box<[u8]>, usize, ahash::RandomState>,
}

impl Groups {
    fn new(schema: &SchemaRef, keys: usize) -> Result<Self> {
        let fields = schema.fields()[..keys].iter().map(|field| SortField::new(field.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self {
            keys: converter.empty_rows(0, 0),
            converter,
            numbers: HashMap::with_hasher(ahash::RandomState::new()),
        })
    }

    fn number(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let rows = self.converter.convert_columns(keys)?;
        let numbers = rows.iter().map(|row| {
            self.numbers.get(row.data()).copied().unwrap_or_else(|| {
                self.numbers.insert(row.data().into(), self.keys.num_rows());
                self.keys.push(row);
                self.keys.num_rows() - 1
            })
        });
        Ok(numbers.collect())
    }
}

/// `groups` has each row's place in `states`, unless there is only one.
fn accumulate(merge: Merge, array: &ArrayRef, groups: Option<&[usize]>, states: &mut [State]) -> Result<()> {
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
    groups: Option<&[usize]>,
    states: &mut [State],
) {
    let one = |row: usize| State { value: value(row), count: 1, overflowed: false };
    let runs = array.nulls().map_or(vec![(0, array.len())], |nulls| nulls.valid_slices().collect());
    for (start, end) in runs {
        match groups {
            Some(groups) => {
                for (row, &group) in (start..end).zip(&groups[start..end]) {
                    merge.add(&mut states[group], one(row));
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
