//! Makes arithmetic fail where the engine's would wrap round, or give a decimal more digits than its type has.
//!
//! ```text
//! Projection: a * b, -a, CAST(small AS Int64) + Int64(1)
//! Projection: checked_multiply(a, b), checked_subtract(Int64(0), a), CAST(small AS Int64) + Int64(1)
//! ```
//!
//! The engine has a flag for this, but neither its folding of constants nor a stage's plan keeps it.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use bigdecimal::ToPrimitive;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, WindowFunctionDefinition, lit};

use crate::datafusion::functions::checked::{FUNCTIONS, checked};
use crate::datafusion::functions::mean_duration;
use crate::datafusion::rules::rewrite::Rewrite;
use crate::datafusion::values::constant;
use crate::datafusion::values::grid::Grid;

pub const RULE: Rewrite = Rewrite { name: "check_overflow", wanted: may_overflow, change: check };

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
