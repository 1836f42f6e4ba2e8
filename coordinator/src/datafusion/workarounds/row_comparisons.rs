//! DataFusion compares `(a, b) = (1, 2)` and `(a, b) IN ((1, 2), ...)` as structs, in which null equals null and sorts
//! with the values. SQL compares rows field by field, and a null leaves the answer unknown unless another field decides
//! it.
//!
//! ```text
//! SELECT (1, NULL) = (1, NULL)
//!   DataFusion: true
//!   right:      NULL
//! ```
//!
//! Here such a comparison is written out as comparisons of the fields.
//!
//! Upstream documents its behaviour, so it may stay: <https://github.com/apache/datafusion/pull/21226>

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit, not};

use super::needs::Needs;

/// A longer list stays one set of structs where that gives the right rows, since it is planned and searched faster.
const SHORT_LIST: usize = 32;
/// `<` between rows nests as deep as they are wide.
const MAX_ORDERED: usize = 100;

pub fn fields(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        Expr::Alias(alias) => fields(&alias.expr),
        _ => None,
    }
}

pub fn is_comparison(expr: &Expr) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
            fields(left).is_some() && fields(right).is_some()
        }
        Expr::InList(InList { expr, list, .. }) => {
            fields(expr).is_some() && list.iter().all(|row| fields(row).is_some())
        }
        _ => false,
    }
}

pub fn by_field(expr: Expr, needs: Needs) -> Result<Expr> {
    let of = |row| fields(row).unwrap_or_default();
    match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => compare(of(left), *op, of(right)),
        Expr::InList(InList { expr: row, list, negated }) => {
            let is_value = |field: &Expr| field.as_literal().is_some_and(|value| !value.is_null());
            if list.len() > SHORT_LIST
                && needs.under_not(*negated) == Needs::True
                && list.iter().flat_map(of).all(is_value)
            {
                return Ok(expr.clone());
            }
            let each = list.iter().map(|other| compare(of(row), Operator::Eq, of(other)));
            let any = balanced(each.collect::<Result<_>>()?, Operator::Or);
            Ok(if *negated { not(any) } else { any })
        }
        _ => Ok(expr.clone()),
    }
}

pub fn compare(left: &[Expr], op: Operator, right: &[Expr]) -> Result<Expr> {
    if left.len() != right.len() {
        return plan_err!("a row of {} values cannot be compared with one of {}", left.len(), right.len());
    }
    let each = |op| left.iter().zip(right).map(move |(one, other)| binary_expr(one.clone(), op, other.clone()));
    let strictly = match op {
        Operator::Eq => return Ok(balanced(each(op).collect(), Operator::And)),
        Operator::NotEq => return Ok(balanced(each(op).collect(), Operator::Or)),
        _ if left.len() > MAX_ORDERED => return plan_err!("{op} takes rows of up to {MAX_ORDERED} values"),
        Operator::LtEq => Operator::Lt,
        Operator::GtEq => Operator::Gt,
        other => other,
    };
    let last = each(op).next_back().unwrap_or(lit(false));
    let earlier = each(strictly).zip(each(Operator::Eq)).rev().skip(1);
    Ok(earlier.fold(last, |later, (decides, ties)| decides.or(ties.and(later))))
}

/// `op` is `AND` or `OR`.
fn balanced(mut terms: Vec<Expr>, op: Operator) -> Expr {
    if terms.len() < 2 {
        return terms.pop().unwrap_or(lit(op == Operator::And));
    }
    let later = terms.split_off(terms.len() / 2);
    binary_expr(balanced(terms, op), op, balanced(later, op))
}
