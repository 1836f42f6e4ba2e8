//! The types of arithmetic and casts, where a written number or a time would lose digits.

use std::collections::HashSet;

use arrow::datatypes::{DataType, TimeUnit};
use bigdecimal::Zero;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use pagescan_format::types::{leaf_types, map_leaves};

use super::common_type::{Purpose, to_common_type};
use super::origins;
use super::written::{self, Scope};
use crate::datafusion::values::constant::{self, Digits, Scale, unit_for};

/// A product with more digits after the point leaves too few before it, so it is a double.
const MAX_SCALE: i64 = 24;
/// Each operator adds digits, so a deeper formula could not stay within a decimal.
const MAX_DEPTH: usize = 16;

/// Works out `0.06 + 0.01` exactly. The result is again a written number.
pub fn fold(BinaryExpr { left, op, right }: &BinaryExpr) -> Option<Expr> {
    let operand = |expr: &Expr| match expr.as_literal()? {
        value @ (ScalarValue::Float64(_) | ScalarValue::Int64(_)) => constant::number(value).filter(|n| !n.is_zero()),
        _ => None,
    };
    let (first, second) = (operand(left)?, operand(right)?);
    written::value(left).or_else(|| written::value(right))?;
    let exact = match op {
        Operator::Plus => first + second,
        Operator::Minus => first - second,
        Operator::Multiply => first * second,
        Operator::Divide => first / second,
        Operator::Modulo => first % second,
        _ => return None,
    };
    constant::nearest::<f64>(&exact).map(lit)
}

/// Returns whether it changed an operand.
pub fn adapt(binary: &mut BinaryExpr, scope: Scope<'_>) -> bool {
    let BinaryExpr { left, op, right } = binary;
    if *op == Operator::Divide {
        let inexact = has_written_factor(right, scope) || has_written_factor(left, scope);
        return inexact && to_double(left, scope) | to_double(right, scope);
    }
    let numbers = adapt_number(right, left, *op, scope) | adapt_number(left, right, *op, scope);
    numbers || (matches!(op, Operator::Plus | Operator::Minus) && adapt_times(left, *op, right, scope))
}

/// A decimal quotient or mean has only four more digits than its dividend, and `* 1.0` is how people ask for all of them.
/// So one is a double if a written number went into it, also by way of aggregates and subqueries.
pub fn has_written_factor(expr: &Expr, scope: Scope<'_>) -> bool {
    let mut waiting = vec![(expr, None)];
    let mut seen = HashSet::new();
    while let Some((next, input)) = waiting.pop() {
        let inputs = if input.is_some() { Option::as_slice(&input) } else { scope.inputs };
        match next {
            _ if written::is_long(next) => return true,
            _ if !seen.insert(std::ptr::from_ref(next)) => {}
            Expr::Column(column) => waiting.extend(origins::of_named(column, inputs).into_iter().flatten()),
            Expr::ScalarSubquery(query) => waiting.extend(origins::of(&query.subquery, 0).into_iter().flatten()),
            Expr::BinaryExpr(inner) if inner.op == Operator::Divide || !inner.op.is_numerical_operators() => {}
            Expr::Cast(_) | Expr::Between(_) | Expr::InList(_) => {}
            _ => {
                _ = next.apply_children(|part| {
                    waiting.push((part, input));
                    Ok(TreeNodeRecursion::Continue)
                });
            }
        }
    }
    false
}

/// For the arguments of `avg`.
pub fn adapt_mean(arguments: &mut [Expr], scope: Scope<'_>) -> bool {
    arguments.first_mut().is_some_and(|argument| has_written_factor(argument, scope) && to_double(argument, scope))
}

pub fn to_double(expr: &mut Expr, scope: Scope<'_>) -> bool {
    if !expr.get_type(scope.schema).is_ok_and(|own| own.is_decimal()) {
        return false;
    }
    *expr = match written::value(expr) {
        Some(number) => lit(ScalarValue::Float64(constant::nearest(&number))),
        None => cast(std::mem::take(expr), DataType::Float64),
    };
    true
}

/// A written number is a decimal beside a decimal, and a double beside a float.
fn adapt_number(expr: &mut Expr, other: &Expr, operator: Operator, scope: Scope<'_>) -> bool {
    let Some(number) = written::value(expr) else { return false };
    let Ok(other_type) = other.get_type(scope.schema) else { return false };
    let (own, long) = (Digits::of(&number), written::is_long(expr));
    let beside = match written::value(other) {
        Some(other) => Some(Digits::of(&other)).filter(|_| long || other_type.is_decimal()),
        None => Digits::of_type(&other_type).filter(|_| long || other_type.is_decimal()),
    };
    let has_room = beside.is_some_and(|beside| match operator {
        Operator::Multiply => own.scale + beside.scale <= MAX_SCALE.max(beside.scale),
        _ => own.scale <= MAX_SCALE.max(beside.scale),
    });
    match written::decimal(&number).filter(|_| has_room) {
        Some(_) if long => false,
        Some(decimal) => {
            *expr = decimal;
            true
        }
        None => to_double(expr, scope),
    }
}

/// Arithmetic on integers and written numbers gives a double. Where no operand of a comparison holds a float of the
/// user's own, it is done in decimals instead, so that `count * 0.1 = 0.3` where the count is 3.
pub fn make_exact(operands: &mut [&mut Expr], scope: Scope<'_>) -> bool {
    let computes_double = |operand: &Expr| {
        matches!(operand, Expr::BinaryExpr(_)) && matches!(operand.get_type(scope.schema), Ok(DataType::Float64))
    };
    let exact = operands
        .iter()
        .any(|operand| computes_double(operand))
        .then(|| operands.iter().map(|operand| in_decimals(operand, scope, MAX_DEPTH)).collect::<Option<Vec<_>>>());
    let Some(Some(exact)) = exact else { return false };
    operands.iter_mut().zip(exact).for_each(|(operand, (exact, _))| **operand = exact);
    true
}

fn in_decimals(expr: &Expr, scope: Scope<'_>, depth: usize) -> Option<(Expr, Digits)> {
    if let Some(number) = written::value(expr) {
        return Some((written::decimal(&number)?, Digits::of(&number)));
    }
    match (expr, expr.get_type(scope.schema).ok()?) {
        (Expr::BinaryExpr(BinaryExpr { left, op, right }), DataType::Float64) => {
            let [(left, one), (right, other)] =
                [in_decimals(left, scope, depth.checked_sub(1)?)?, in_decimals(right, scope, depth - 1)?];
            // The engine adds a digit for the carry, and gives a BIGINT one more than it has.
            let digits = match op {
                Operator::Multiply => Digits { whole: one.whole + other.whole + 2, scale: one.scale + other.scale },
                Operator::Plus | Operator::Minus | Operator::Modulo => {
                    Digits { whole: one.with(other).whole + 2, ..one.with(other) }
                }
                _ => return None,
            };
            (digits.whole + digits.scale < 38).then(|| (binary_expr(left, *op, right), digits))
        }
        (_, DataType::Float64) => {
            let digits = written::choices(expr, scope)?;
            Some((cast(expr.clone(), digits.decimal_type()?), digits))
        }
        (Expr::Literal(value, _), own) if own.is_integer() => {
            let number = constant::number(value)?;
            Some((written::decimal(&number)?, Digits::of(&number)))
        }
        (_, own) => Some((expr.clone(), Digits::of_type(&own)?)),
    }
}

fn adapt_times(left: &mut Expr, operator: Operator, right: &mut Expr, scope: Scope<'_>) -> bool {
    // A chain of operators grows to the left, so the right operand's type is the cheap one.
    match right.get_type(scope.schema) {
        Ok(DataType::Interval(_)) => make_room_for(right, left, scope),
        Ok(own) if Scale::of(&own).is_some_and(Scale::is_instant) => match operator {
            Operator::Minus => to_common_type([(left, scope), (right, scope)], Purpose::Choose),
            _ => matches!(left.get_type(scope.schema), Ok(DataType::Interval(_))) && make_room_for(left, right, scope),
        },
        _ => false,
    }
}

/// The engine drops what an interval has below the unit of the time that it is added to, such as the hours on a date.
fn make_room_for(interval: &Expr, time: &mut Expr, scope: Scope<'_>) -> bool {
    let needed = match constant::evaluate(interval) {
        Some(ScalarValue::IntervalMonthDayNano(Some(known))) if known.nanoseconds != 0 => {
            unit_for(known.nanoseconds.into())
        }
        Some(_) => return false,
        None => TimeUnit::Microsecond,
    };
    let to = match time.get_type(scope.schema) {
        Ok(DataType::Date32 | DataType::Date64) => DataType::Timestamp(needed.max(TimeUnit::Microsecond), None),
        Ok(DataType::Timestamp(unit, zone)) if unit < needed => DataType::Timestamp(needed, zone),
        _ => return false,
    };
    *time = cast(std::mem::take(time), to);
    true
}

/// What a cast to `to` should have inside in the place of `operand`, so that it rounds a written number only once
/// and reads a time without seconds.
pub fn cast_operand(operand: &Expr, to: &DataType, scope: Scope<'_>) -> Option<Expr> {
    if matches!(to, DataType::Timestamp(..)) {
        return constant::with_seconds(operand.as_literal()?.try_as_str()??).map(lit);
    }
    match written::value(operand) {
        Some(number) if written::is_long(operand) => to.is_floating().then(|| lit(number.to_scientific_notation())),
        _ if !leaves_are_decimal(to) => None,
        Some(number) => written::decimal(&number),
        None => {
            let own = operand.get_type(scope.schema).ok()?;
            let doubles = leaf_types(&own) == [&DataType::Float64];
            let exact = doubles.then(|| written::choices(operand, scope))??.decimal_type()?;
            let between = map_leaves(&own, &|_| exact.clone());
            (between != *to).then(|| cast(operand.clone(), between))
        }
    }
}

fn leaves_are_decimal(data_type: &DataType) -> bool {
    leaf_types(data_type).iter().all(|leaf| leaf.is_decimal())
}
