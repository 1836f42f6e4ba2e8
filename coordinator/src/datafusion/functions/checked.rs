//! Makes arithmetic fail where the engine's would wrap round, or give a decimal more digits than its type has.
//!
//! ```text
//! Projection: a * b, -a, CAST(small AS Int64) + Int64(1)
//! Projection: checked_multiply(a, b), checked_subtract(Int64(0), a), CAST(small AS Int64) + Int64(1)
//! ```
//!
//! The engine has a flag for this, but neither its folding of constants nor a stage's plan keeps it.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type};
use arrow::error::ArrowError;
use bigdecimal::ToPrimitive;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    WindowFunctionDefinition, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::mean_duration;
use super::strict::{Function, of_type};
use super::times::strict_cast;
use crate::datafusion::rules::rewrite::Rewrite;
use crate::datafusion::values::constant;
use crate::datafusion::values::grid::Grid;

pub const RULE: Rewrite = Rewrite { name: "check_overflow", wanted: may_overflow, change: check };

macro_rules! checked {
    ($name:literal, $operator:ident, $run:expr) => {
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
    checked!("checked_add", Plus, |call| compute(&call, numeric::add)),
    checked!("checked_subtract", Minus, |call| compute(&call, numeric::sub)),
    checked!("checked_multiply", Multiply, |call| compute(&call, numeric::mul)),
    checked!("checked_divide", Divide, |call| compute(&call, numeric::div)),
    checked!("checked_shift_left", BitwiseShiftLeft, |call| shift(&call, |value, by| value
        .checked_mul(1 << by.min(64)))),
    checked!("checked_shift_right", BitwiseShiftRight, |call| shift(&call, |value, by| Some(value >> by.min(64)))),
];

/// The operator that a function of this name stands for.
pub fn checked_operator(name: &str) -> Option<Operator> {
    FUNCTIONS.iter().find(|function| function.name == name)?.operator
}

/// Whether one of Arrow's or the engine's messages reports an overflow in other words.
pub fn means_overflow(message: &str) -> bool {
    const WORDS: [&str; 6] = [
        "Can't cast value",
        "to store in a Decimal",
        "Timestamp out of range",
        "represented as nanoseconds",
        "representable i64 range",
        "Overflow",
    ];
    !message.contains("overflow") && WORDS.iter().any(|words| message.contains(words))
}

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

fn may_overflow(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(binary) => FUNCTIONS.iter().any(|function| function.operator == Some(binary.op)),
        Expr::AggregateFunction(call) => call.func.name() == "avg",
        Expr::WindowFunction(call) => call.fun.name() == "avg",
        _ => matches!(expr, Expr::Negative(_)),
    }
}

fn check(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let of_durations =
        |arguments: &[Expr]| matches!(arguments, [one] if matches!(one.get_type(schema), Ok(DataType::Duration(_))));
    Ok(Transformed::yes(match expr {
        _ if !may_overflow(&expr) => return Ok(Transformed::no(expr)),
        Expr::BinaryExpr(binary) if needs_check(&binary, schema)? => match as_factor(&binary, schema) {
            Some(factor) => checked(*binary.left, Operator::Multiply, factor),
            None => checked(*binary.left, binary.op, *binary.right),
        },
        Expr::Negative(operand) if operand.get_type(schema)?.is_integer() => {
            checked(lit(ScalarValue::new_zero(&operand.get_type(schema)?)?), Operator::Minus, *operand)
        }
        Expr::AggregateFunction(mut call) if of_durations(&call.params.args) && !call.params.distinct => {
            call.func = mean_duration::function();
            Expr::AggregateFunction(call)
        }
        Expr::WindowFunction(mut call) if of_durations(&call.params.args) && !call.params.distinct => {
            call.fun = WindowFunctionDefinition::AggregateUDF(mean_duration::function());
            Expr::WindowFunction(call)
        }
        _ => return Ok(Transformed::no(expr)),
    }))
}

/// A shift to the left by a constant is a product, which a scan can compute.
fn as_factor(binary: &BinaryExpr, schema: &DFSchema) -> Option<Expr> {
    let by =
        values(&binary.right, schema).filter(|by| binary.op == Operator::BitwiseShiftLeft && by.start() == by.end())?;
    let factor = 1_u64.checked_shl((*by.start()).try_into().ok()?)?;
    ScalarValue::from(factor).cast_to(&binary.right.get_type(schema).ok()?).ok().map(lit)
}

/// The values that an integer can have, as far as a constant or a cast from a narrower type tells.
fn values(operand: &Expr, schema: &DFSchema) -> Option<RangeInclusive<i128>> {
    if let Some(known) = constant::evaluate(operand).and_then(|value| constant::number(&value)?.to_i128()) {
        return Some(known..=known);
    }
    let Expr::Cast(cast) = operand else { return None };
    Some(Grid::of(&cast.expr.get_type(schema).ok().filter(DataType::is_integer)?)?.range())
}

fn needs_check(BinaryExpr { left, op, right }: &BinaryExpr, schema: &DFSchema) -> Result<bool> {
    // A chain of operators grows to the left, so the right operand's type is the cheap one.
    let own = right.get_type(schema)?;
    if own.is_decimal() {
        // Below the greatest precision, the result's type has room for any operands.
        let result = BinaryTypeCoercer::new(&left.get_type(schema)?, op, &own).get_result_type()?;
        use DataType::*;
        return Ok(matches!(result, Decimal32(9, _) | Decimal64(18, _) | Decimal128(38, _) | Decimal256(76, _)));
    }
    let Some(range) = Grid::of(&own).filter(|_| own.is_integer()).map(|grid| grid.range()) else { return Ok(false) };
    let bits = 8 * own.primitive_width().unwrap_or_default() as i128;
    let operation = match op {
        Operator::Plus => i128::checked_add,
        Operator::Minus => i128::checked_sub,
        Operator::Multiply => i128::checked_mul,
        Operator::BitwiseShiftRight => {
            return Ok(values(right, schema).is_none_or(|by| *by.start() < 0 || *by.end() >= bits));
        }
        _ => return Ok(*op == Operator::BitwiseShiftLeft),
    };
    let (Some(left), Some(right)) = (values(left, schema), values(right, schema)) else { return Ok(true) };
    let mut corners = [left.start(), left.end()]
        .into_iter()
        .flat_map(|&one| [right.start(), right.end()].map(|&other| operation(one, other)));
    Ok(!corners.all(|corner| corner.is_some_and(|corner| range.contains(&corner))))
}
