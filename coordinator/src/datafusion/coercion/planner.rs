//! What must be caught before or while the engine plans a statement: long numbers, `AT TIME ZONE`, and the SQL types
//! that it lacks or makes too narrow.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};

use super::written::WRITTEN;
use crate::datafusion::ast::build;
use crate::datafusion::functions::times::{TIMEZONE, UTC};
use crate::datafusion::functions::uuids;
use crate::datafusion::functions::uuids::FROM_TEXT;
use crate::datafusion::values::constant::{Digits, parse_number, shortest, with_seconds};

/// Names the target of a cast to `TIMESTAMP` without a precision.
pub const ANY_UNIT: &str = "any unit";

pub fn rewrite(statement: &mut Statement) -> Result<()> {
    match statement {
        Statement::Explain(explain) => rewrite(&mut explain.statement),
        Statement::Statement(statement) => {
            let visit =
                |expr: &mut ast::Expr| rewrite_expr(expr).err().map_or(ControlFlow::Continue(()), ControlFlow::Break);
            ast::visit_expressions_mut(statement, visit).break_value().map_or(Ok(()), Err)
        }
        _ => Ok(()),
    }
}

pub fn prepares_without_types(statement: &Statement) -> bool {
    let Statement::Statement(statement) = statement else { return false };
    matches!(&**statement, ast::Statement::Prepare { data_types, .. } if data_types.is_empty())
}

fn rewrite_expr(expr: &mut ast::Expr) -> Result<()> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) => {
            if let Some(exact) = beyond_a_double(&text.replace('_', ""))? {
                *expr = exact;
            }
        }
        ast::Expr::TypedString(typed) => complete_time(&mut typed.value.value, &mut typed.data_type),
        ast::Expr::Cast { expr, data_type, .. } => {
            if let ast::Expr::Value(text) = &mut **expr {
                complete_time(&mut text.value, data_type);
            }
        }
        ast::Expr::AtTimeZone { timestamp, time_zone } => *expr = call(TIMEZONE.name, [time_zone, timestamp]),
        // The engine plans the same call, but not through its stand-in.
        ast::Expr::AnyOp { left, compare_op: ast::BinaryOperator::Eq, right, .. }
            if !matches!(**right, ast::Expr::Subquery(_)) =>
        {
            *expr = call("array_has", [right, left]);
        }
        _ => {}
    }
    Ok(())
}

/// A number as a decimal, if it is no 64-bit integer and a double would print as another.
fn beyond_a_double(text: &str) -> Result<Option<ast::Expr>> {
    let (Err(_), Ok(double)) = (text.parse::<u64>(), text.parse::<f64>()) else { return Ok(None) };
    if double.is_infinite() {
        return plan_err!("overflow: {text:.50} is too large for any type of number");
    }
    let whole = text.bytes().all(|byte| byte.is_ascii_digit());
    let exact = parse_number(text).filter(|exact| whole || shortest(double).as_ref() != Some(exact));
    Ok(exact.and_then(|exact| {
        let DataType::Decimal128(precision, scale) = Digits::of(&exact).decimal_type()? else { return None };
        Some(ast::Expr::TypedString(ast::TypedString {
            data_type: ast::DataType::BigNumeric(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())),
            value: ast::Value::SingleQuotedString(exact.with_scale(scale.into()).to_plain_string()).into(),
            uses_odbc_syntax: false,
        }))
    }))
}

/// Gives the text of a timestamp its seconds, and its type room for the text's nanoseconds.
fn complete_time(value: &mut ast::Value, data_type: &mut ast::DataType) {
    let (ast::Value::SingleQuotedString(text), ast::DataType::Timestamp(precision, _)) = (value, data_type) else {
        return;
    };
    if let Some(whole) = with_seconds(text) {
        *text = whole;
    }
    if let Some((_, fraction)) = text.split_once('.')
        && fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
    {
        precision.get_or_insert(9);
    }
}

fn call(name: &str, arguments: [&mut ast::Expr; 2]) -> ast::Expr {
    build::call(name, arguments.map(|argument| std::mem::replace(argument, build::null())))
}

#[derive(Debug)]
pub struct Planner;

impl TypePlanner for Planner {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(Some(Arc::new(match sql_type {
            ast::DataType::Uuid => uuids::field(),
            &ast::DataType::BigNumeric(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..=38)) => {
                Field::new(WRITTEN, DataType::Decimal128(precision as u8, scale as i8), true)
            }
            ast::DataType::Timestamp(precision, zone) => {
                // Nanoseconds end in the year 2262.
                let (name, unit) = match precision {
                    None => (ANY_UNIT, TimeUnit::Microsecond),
                    Some(0) => ("", TimeUnit::Second),
                    Some(3) => ("", TimeUnit::Millisecond),
                    Some(6) => ("", TimeUnit::Microsecond),
                    Some(9) => ("", TimeUnit::Nanosecond),
                    Some(_) => return Ok(None),
                };
                let zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
                Field::new(name, DataType::Timestamp(unit, zoned.then(|| UTC.into())), true)
            }
            _ => return Ok(None),
        })))
    }
}

impl ExprPlanner for Planner {
    /// The engine refuses these comparisons as soon as it has planned them, before any rule could step in.
    fn plan_binary_op(&self, binary: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use ast::BinaryOperator::*;
        let RawBinaryExpr { op, left, right } = binary;
        let types =
            matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq).then(|| (left.get_type(schema), right.get_type(schema)));
        let Some((Ok(left_type), Ok(right_type))) = types else {
            return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
        };
        let is_time = |data_type: &DataType| matches!(data_type, DataType::Time32(_) | DataType::Time64(_));
        let adapt = |expr: Expr, own: &DataType, other: &DataType| match own {
            _ if own.is_string() && *other == uuids::TYPE => FROM_TEXT.call(vec![expr]),
            _ if own.is_string() && *other == DataType::Boolean => cast(expr, DataType::Boolean),
            DataType::Time64(TimeUnit::Nanosecond) => expr,
            _ if is_time(own) && is_time(other) && own != other => cast(expr, DataType::Time64(TimeUnit::Nanosecond)),
            _ => expr,
        };
        let (left, right) = (adapt(left, &left_type, &right_type), adapt(right, &right_type, &left_type));
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }
}
