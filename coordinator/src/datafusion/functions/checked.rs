//! Arithmetic that fails where the engine's would wrap round, or give a decimal more digits than its type has.

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{BinaryExpr, ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs};
use datafusion::physical_expr_common::datum::apply;

use super::strict::{Function, of_type};
use super::times::strict_cast;
use crate::datafusion::values::grid::Grid;
use crate::scan::translate::{CHECKED_ADD, CHECKED_DIVIDE, CHECKED_MULTIPLY, CHECKED_SUBTRACT};

macro_rules! checked {
    ($name:expr, $operator:ident, $run:expr) => {
        &Function {
            name: $name,
            arguments: 2,
            operator: Some(Operator::$operator),
            returns: |call| result_type(call, Operator::$operator).and_then(of_type),
            run: $run,
        }
    };
}

pub static FUNCTIONS: [&Function; 6] = [
    checked!(CHECKED_ADD, Plus, |call| compute(&call, numeric::add)),
    checked!(CHECKED_SUBTRACT, Minus, |call| compute(&call, numeric::sub)),
    checked!(CHECKED_MULTIPLY, Multiply, |call| compute(&call, numeric::mul)),
    checked!(CHECKED_DIVIDE, Divide, |call| compute(&call, numeric::div)),
    checked!("checked_shift_left", BitwiseShiftLeft, |call| shift(&call, |value, by| value
        .checked_mul(1 << by.min(64)))),
    checked!("checked_shift_right", BitwiseShiftRight, |call| shift(&call, |value, by| Some(value >> by.min(64)))),
];

pub fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    match FUNCTIONS.iter().find(|function| function.operator == Some(operator)) {
        Some(function) => function.call(vec![left, right]),
        None => Expr::BinaryExpr(BinaryExpr::new(left.into(), operator, right.into())),
    }
}

fn result_type(call: &ReturnFieldArgs<'_>, operator: Operator) -> Result<DataType> {
    match [0, 1].map(|at| call.arg_fields[at].data_type()) {
        [left, right] if left == right && left.is_integer() => Ok(left.clone()),
        [left, right] => BinaryTypeCoercer::new(left, &operator, right).get_result_type(),
    }
}

fn compute(
    call: &ScalarFunctionArgs,
    kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ColumnarValue> {
    let result = apply(&call.args[0], &call.args[1], kernel)?;
    if call.return_type().is_decimal() {
        check_digits(&result.to_array(1)?)?;
    }
    Ok(result)
}

/// Arrow checks only that a decimal fits its bits.
pub fn check_digits(array: &dyn Array) -> Result<()> {
    let checked = match *array.data_type() {
        DataType::Decimal32(digits, _) => array.as_primitive::<Decimal32Type>().validate_decimal_precision(digits),
        DataType::Decimal64(digits, _) => array.as_primitive::<Decimal64Type>().validate_decimal_precision(digits),
        DataType::Decimal128(digits, _) => array.as_primitive::<Decimal128Type>().validate_decimal_precision(digits),
        DataType::Decimal256(digits, _) => array.as_primitive::<Decimal256Type>().validate_decimal_precision(digits),
        _ => Ok(()),
    };
    checked.map_err(|_| exec_datafusion_err!("overflow: a result has more digits than {} holds", array.data_type()))
}

fn shift(call: &ScalarFunctionArgs, by: fn(i128, u32) -> Option<i128>) -> Result<ColumnarValue> {
    const WIDE: DataType = DataType::Decimal128(38, 0);
    let [values, counts] = [0, 1].map(|at| strict_cast(&call.args[at].to_array(call.number_rows)?, &WIDE));
    let range = Grid::of(call.return_type()).map_or(0..=0, |grid| grid.range());
    let one = |value: i128, count: i128| {
        let shifted =
            u32::try_from(count).ok().and_then(|count| by(value, count)).filter(|result| range.contains(result));
        shifted.ok_or_else(|| {
            ArrowError::ArithmeticOverflow(format!("{value} shifted by {count} is no {}", call.return_type()))
        })
    };
    let shifted: Decimal128Array =
        try_binary(values?.as_primitive::<Decimal128Type>(), counts?.as_primitive::<Decimal128Type>(), one)?;
    Ok(ColumnarValue::Array(strict_cast(&shifted.with_data_type(WIDE), call.return_type())?))
}
