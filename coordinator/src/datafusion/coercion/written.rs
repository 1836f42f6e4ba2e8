//! Numbers that were written, or bound, without a type, and so take theirs from what they meet.
//!
//! The engine reads `4.15` as a double, which stands here for the decimal that it prints as. A number with more digits
//! than that keeps is a cast whose target is named [`WRITTEN`].

use arrow::datatypes::{DataType, Field};
use bigdecimal::BigDecimal;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, lit};

use super::origins::{self, Origin};
use crate::datafusion::values::constant::{self, Digits};

pub const WRITTEN: &str = "written";
/// Functions whose result has only the digits of an argument.
const KEEP_DIGITS: [&str; 8] = ["abs", "coalesce", "greatest", "least", "make_array", "max", "min", "nullif"];

/// Where an expression's columns come from.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub schema: &'a DFSchema,
    pub inputs: &'a [&'a LogicalPlan],
}

pub fn is_long(expr: &Expr) -> bool {
    match expr {
        Expr::Negative(operand) => is_long(operand),
        _ => matches!(expr, Expr::Cast(cast) if cast.field.name() == WRITTEN),
    }
}

/// The value, if the expression is one such number.
pub fn value(expr: &Expr) -> Option<BigDecimal> {
    let is_float = matches!(expr, Expr::Literal(ScalarValue::Float64(_) | ScalarValue::Float32(_), _));
    (is_float || is_long(expr)).then(|| constant::number(&constant::evaluate(expr)?))?
}

/// The number as a decimal that may still take another type.
pub fn decimal(number: &BigDecimal) -> Option<Expr> {
    let digits = Digits::of(number);
    let target = Field::new(WRITTEN, digits.decimal_type().filter(|to| matches!(to, DataType::Decimal128(..)))?, true);
    let text = lit(number.with_scale(digits.scale).to_plain_string());
    Some(Expr::Cast(Cast::new_from_field(text.into(), target.into())))
}

/// For doubles that can only be such numbers, as from a `CASE`, a list or `VALUES`: the digits of a decimal to which a
/// cast gives them back exactly.
pub fn choices(expr: &Expr, scope: Scope<'_>) -> Option<Digits> {
    digits(expr, scope).filter(|digits| digits.whole + digits.scale <= f64::DIGITS.into())
}

fn all(mut each: impl Iterator<Item = Option<Digits>>) -> Option<Digits> {
    each.try_fold(Digits::default(), |so_far, next| Some(so_far.with(next?)))
}

fn of_literal(value: &ScalarValue) -> Option<Digits> {
    match value {
        _ if value.is_null() => Some(Digits::default()),
        ScalarValue::List(list) => {
            all((0..list.values().len()).map(|at| of_literal(&ScalarValue::try_from_array(list.values(), at).ok()?)))
        }
        _ => value.data_type().is_numeric().then(|| Some(Digits::of(&constant::number(value)?)))?,
    }
}

fn digits(expr: &Expr, scope: Scope<'_>) -> Option<Digits> {
    match expr {
        Expr::Literal(value, _) => of_literal(value),
        Expr::Cast(cast) => of_literal(cast.expr.as_literal().filter(|value| value.data_type().is_integer())?),
        // A subquery's value is made nullable by a cast to its own type.
        Expr::TryCast(cast) if cast.expr.get_type(scope.schema).ok()? == *cast.field.data_type() => {
            digits(&cast.expr, scope)
        }
        Expr::Alias(alias) => digits(&alias.expr, scope),
        Expr::Negative(operand) => digits(operand, scope),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            all(results.map(|result| digits(result, scope)))
        }
        Expr::ScalarFunction(call) if KEEP_DIGITS.contains(&call.name()) => {
            all(call.args.iter().map(|argument| digits(argument, scope)))
        }
        Expr::AggregateFunction(call) if KEEP_DIGITS.contains(&call.func.name()) => {
            digits(call.params.args.first()?, scope)
        }
        Expr::ScalarSubquery(query) => of_origins(origins::of(&query.subquery, 0)?),
        Expr::Column(column) => of_origins(origins::of_named(column, scope.inputs)?),
        _ => None,
    }
}

fn of_origins(origins: Vec<Origin<'_>>) -> Option<Digits> {
    let empty = DFSchema::empty();
    all(origins.into_iter().map(|(expr, input)| {
        digits(expr, Scope { schema: input.map_or(&empty, |input| input.schema()), inputs: input.as_slice() })
    }))
}
