//! Arithmetic on decimals whose values fit in 64 bits, as nearly all do. No result of theirs can overflow, which saves
//! Arrow's check of each.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type};
use pagescan_protocol::expr::Operator;

/// `None` for any other operands, and for a division.
pub fn compute(operator: Operator, left: &dyn Datum, right: &dyn Datum, result: &DataType) -> Option<ArrayRef> {
    let (&DataType::Decimal128(_, scale), left, right) = (result, Small::of(left)?, Small::of(right)?) else {
        return None;
    };
    let factor = |own: &Small<'_>| 10_i64.checked_pow(u32::try_from(scale.checked_sub(own.values.scale())?).ok()?);
    let product = |one: i64, other: i64| i128::from(one) * i128::from(other);
    let values = match operator {
        Operator::Multiply => left.zip(&right, product),
        Operator::Add | Operator::Subtract => {
            let factors = (factor(&left)?, factor(&right)? * if operator == Operator::Add { 1 } else { -1 });
            left.zip(&right, |one, other| product(one, factors.0) + product(other, factors.1))
        }
        Operator::Divide | Operator::Modulo => return None,
    };
    let nulls = NullBuffer::union(left.values.nulls(), right.values.nulls());
    Some(Arc::new(Decimal128Array::new(values, nulls).with_data_type(result.clone())))
}

struct Small<'a> {
    values: &'a Decimal128Array,
    /// Whether it has one value for all rows, which is not null.
    constant: bool,
}

impl<'a> Small<'a> {
    fn of(operand: &'a dyn Datum) -> Option<Self> {
        let (array, constant) = operand.get();
        let values = array.as_primitive_opt::<Decimal128Type>().filter(|_| !constant || array.is_valid(0))?;
        let fit = values.values().iter().fold(true, |fit, &value| fit & (value == i128::from(value as i64)));
        fit.then_some(Self { values, constant })
    }

    fn zip(&self, other: &Self, apply: impl Fn(i64, i64) -> i128) -> ScalarBuffer<i128> {
        let (own, others) = (self.values.values(), other.values.values());
        match (self.constant, other.constant) {
            (true, false) => others.iter().map(|&value| apply(own[0] as i64, value as i64)).collect(),
            (false, true) => own.iter().map(|&value| apply(value as i64, others[0] as i64)).collect(),
            _ => own.iter().zip(others).map(|(&one, &other)| apply(one as i64, other as i64)).collect(),
        }
    }
}
