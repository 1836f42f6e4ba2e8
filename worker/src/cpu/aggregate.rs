//! Ungrouped aggregates over Arrow arrays.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::sum;
use arrow::datatypes::{DataType, Float64Type};
use pagescan_shared::expr::{Aggregate, Function};
use pagescan_shared::value::Value;

use super::columns::Piece;
use super::evaluate::{self, with_integers};
use crate::Result;
use crate::partial::Partials;

pub fn accumulate(aggregates: &[Aggregate], piece: &Piece, partials: &mut Partials<'_>) -> Result<()> {
    for (at, aggregate) in aggregates.iter().enumerate() {
        let array = evaluate::array(&aggregate.argument, piece)?;
        let value = match (aggregate.function, array.data_type()) {
            (Function::Count, _) => Some(Value::Int((array.len() - array.logical_null_count()) as i128)),
            (Function::Sum, DataType::Float64) => sum(array.as_primitive::<Float64Type>()).map(Value::Float),
            (Function::Sum, _) => reduce(&array, i128::wrapping_add)?,
            (Function::Min, _) => reduce(&array, i128::min)?,
            (Function::Max, _) => reduce(&array, i128::max)?,
        };
        value.into_iter().for_each(|value| partials.merge(at, value));
    }
    Ok(())
}

fn reduce(array: &ArrayRef, combine: impl Fn(i128, i128) -> i128) -> Result<Option<Value>> {
    let reduced = with_integers!(array, value => match array.nulls() {
        Some(nulls) => nulls.valid_indices().map(value).reduce(combine),
        None => (0..array.len()).map(value).reduce(combine),
    });
    Ok(reduced?.map(Value::Int))
}
