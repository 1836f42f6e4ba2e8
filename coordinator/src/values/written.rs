//! Numbers that were written, or bound, without a type, and so take theirs from what they meet.
//!
//! The engine reads `4.15` as a double, which stands here for the decimal that it prints as. A number with more digits
//! than that keeps is a cast whose target is named [`WRITTEN`].

use arrow::datatypes::{DataType, Field};
use bigdecimal::BigDecimal;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Cast, Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, lit};

use super::constant::{self, Digits};

pub const WRITTEN: &str = "written";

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
        Expr::ScalarFunction(call) if ["make_array", "coalesce", "greatest", "least"].contains(&call.name()) => {
            all(call.args.iter().map(|argument| digits(argument, scope)))
        }
        Expr::ScalarSubquery(query) => of_column(&query.subquery, 0),
        Expr::Column(column) => {
            scope.inputs.iter().find_map(|input| of_column(input, input.schema().maybe_index_of_column(column)?))
        }
        _ => None,
    }
}

fn of_column(mut plan: &LogicalPlan, mut at: usize) -> Option<Digits> {
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => match projection.expr.get(at)?.try_as_col() {
                Some(column) => {
                    at = projection.input.schema().maybe_index_of_column(column)?;
                    &projection.input
                }
                None => {
                    let scope = Scope { schema: projection.input.schema(), inputs: &[&projection.input] };
                    return digits(&projection.expr[at], scope);
                }
            },
            LogicalPlan::Values(list) => {
                let scope = Scope { schema: &list.schema, inputs: &[] };
                return all(list.values.iter().map(|row| digits(row.get(at)?, scope)));
            }
            LogicalPlan::Union(union) => return all(union.inputs.iter().map(|input| of_column(input, at))),
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right) => {
                let within_right = at.checked_sub(join.left.schema().fields().len());
                at = within_right.unwrap_or(at);
                if within_right.is_some() { &join.right } else { &join.left }
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => plan.inputs()[0],
            _ => return None,
        };
    }
}
