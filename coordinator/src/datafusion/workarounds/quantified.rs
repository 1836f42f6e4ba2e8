//! DataFusion's `x IN (subquery)` is false where a null makes it unknown, so `NOT IN` keeps rows that it should not.
//! Only the plainest `NOT IN` is right: a column on the left, no correlation, and no `OR` above it. `ANY` and `ALL`
//! confuse their two sides when both read one table. `IN` fails in a select list, and with a row on the left.
//!
//! ```text
//! t(x, y) is (1, 1), (2, NULL), (3, 1)
//! SELECT x FROM t WHERE 2 NOT IN (SELECT y FROM t)
//!   DataFusion: 1, 2, 3
//!   right:      no rows
//!
//! SELECT x FROM t WHERE x > ANY (SELECT x FROM t)
//!   DataFusion: no rows
//!   right:      2, 3
//! ```
//!
//! Here all of them become `EXISTS`:
//!
//! ```text
//! x = ANY (s)    true       if EXISTS (s WHERE x = y)
//!                unknown    else if EXISTS (s WHERE (x = y) IS NULL)
//!                false      otherwise
//! ```
//!
//! `IN` in a filter needs only the first test, which is a plain semi join. So that no join is quadratic, the second
//! test is one aggregate over `s` where `s` is not correlated.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/25340> (a constant on the left)
//! - <https://github.com/apache/datafusion/issues/25347> (correlation)

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, ScalarValue, not_impl_err, plan_datafusion_err};
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    self, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, cast, lit,
    not, scalar_subquery, when,
};

use super::needs::Needs;
use super::scalar_subqueries::OneRow;
use super::{correlation, row_comparisons};

pub fn in_subquery(within: InSubquery, needs: Needs, outer: &DFSchema) -> Result<Expr> {
    let InSubquery { expr, subquery, negated } = within;
    let needs = needs.under_not(negated);
    let cannot_move = expr.exists(|part| Ok(stays_outside(part)))? || shadowed(&expr, &subquery).is_some();
    if cannot_move && needs == Needs::True && !negated && row_comparisons::fields(&expr).is_none() {
        return Ok(Expr::InSubquery(InSubquery::new(expr, subquery, false)));
    }
    any(*expr, Operator::Eq, subquery, needs, outer).map(|any| if negated { not(any) } else { any })
}

pub fn any_or_all(compared: SetComparison, needs: Needs, outer: &DFSchema) -> Result<Expr> {
    let SetComparison { expr, subquery, op, quantifier } = compared;
    let opposite = op.negate().ok_or_else(|| plan_datafusion_err!("{op} cannot be used with ANY or ALL"))?;
    match quantifier {
        SetQuantifier::Any => any(*expr, op, subquery, needs, outer),
        SetQuantifier::All => any(*expr, opposite, subquery, needs.under_not(true), outer).map(not),
    }
}

pub fn exists(exists: Exists) -> Result<Expr> {
    let Some(row) = OneRow::of(&exists.subquery) else { return Ok(Expr::Exists(exists)) };
    let is_kept = row.is_kept()?.unwrap_or(lit(true));
    Ok(if exists.negated { not(is_kept) } else { is_kept })
}

/// A column on the left that DataFusion would take for the subquery's own.
fn shadowed<'a>(left: &'a Expr, subquery: &Subquery) -> Option<&'a Column> {
    left.column_refs().into_iter().find(|column| correlation::compares(&subquery.subquery, column))
}

fn stays_outside(part: &Expr) -> bool {
    match part {
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        _ => matches!(part, Expr::OuterReferenceColumn(..) | Expr::Exists(_) | Expr::InSubquery(_)),
    }
}

fn any(left: Expr, op: Operator, subquery: Subquery, needs: Needs, outer: &DFSchema) -> Result<Expr> {
    if let Some(row) = OneRow::of(&subquery) {
        let compared = binary_expr(left, op, row.value()?);
        return Ok(row.is_kept()?.into_iter().fold(compared, Expr::and));
    }
    if let Some(column) = shadowed(&left, &subquery) {
        return not_impl_err!("{column} names a column both inside and outside a subquery; give one table an alias");
    }
    let correlated = !subquery.outer_ref_columns.is_empty();
    let (left, plan) = unpack(left, subquery)?;
    let right = columns(&plan);
    let from_outside = left.iter().map(|value| as_outer(value.clone(), outer)).collect::<Result<Vec<_>>>()?;
    let compared = row_comparisons::compare(&from_outside, op, &right)?;
    let has_row = |condition: Expr| {
        LogicalPlanBuilder::from(plan.clone()).filter(condition)?.build().map(Arc::new).map(logical_expr::exists)
    };
    let matches = has_row(compared.clone())?;
    let may_be_null = plan.schema().fields().iter().any(|field| field.is_nullable())
        || left.iter().any(|value| value.nullable(outer).unwrap_or(true));
    if needs == Needs::True || !may_be_null {
        return Ok(matches);
    }
    let meets_null = match (&left[..], &right[..]) {
        // The greatest of no rows is null, and then nothing is unknown.
        ([left], [right]) if !correlated => {
            let flag = |value: &Expr| cast(value.clone().is_null(), DataType::Int64);
            let holds_null = when(right.clone().is_null(), lit(1_i64)).otherwise(lit(0_i64))?;
            let any_null = LogicalPlanBuilder::from(plan.clone()).aggregate([] as [Expr; 0], [max(holds_null)])?;
            (scalar_subquery(Arc::new(any_null.build()?)) + flag(left)).gt(lit(0_i64)).is_true()
        }
        _ => has_row(compared.is_null())?,
    };
    match needs {
        Needs::False => Ok(matches.or(meets_null)),
        _ => when(matches, lit(true)).when(meets_null, lit(ScalarValue::Boolean(None))).otherwise(lit(false)),
    }
}

/// The values on the left, and a plan with a column for each, named so that none is taken for the outer query's. Rows
/// come as a struct on both sides.
fn unpack(left: Expr, subquery: Subquery) -> Result<(Vec<Expr>, LogicalPlan)> {
    // DataFusion adds the columns that it lifts to each projection, where `y` would clash with a cast of `y`.
    let plan = match &*subquery.subquery {
        LogicalPlan::Distinct(Distinct::All(input)) if !subquery.outer_ref_columns.is_empty() => input,
        _ => &subquery.subquery,
    };
    let (selected, input) = match &**plan {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), &projection.input),
        _ => (columns(plan), plan),
    };
    let (left, right, input) =
        match (row_comparisons::fields(&left), selected.first().and_then(row_comparisons::fields), &**input) {
            // It cannot lift a column over an alias.
            (Some(left), Some(right), LogicalPlan::SubqueryAlias(rows)) if right == columns(input) => {
                (left.to_vec(), columns(&rows.input), &rows.input)
            }
            (Some(left), Some(right), _) => (left.to_vec(), right.to_vec(), input),
            _ => (vec![left.clone()], selected.clone(), input),
        };
    let named = right.into_iter().enumerate().map(|(at, value)| value.unalias().alias(format!("__value_{at}")));
    Ok((left, LogicalPlanBuilder::from(input.clone()).project(named)?.build()?))
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(Expr::from).collect()
}

fn as_outer(value: Expr, outer: &DFSchema) -> Result<Expr> {
    let refer = |column: Column| Ok(Expr::OuterReferenceColumn(outer.field_from_column(&column)?.clone(), column));
    let each = |part| match part {
        Expr::Column(column) => refer(column).map(Transformed::yes),
        _ if stays_outside(&part) => {
            not_impl_err!("the left of NOT IN, ANY or ALL cannot hold {part}; select it as a column first")
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(value.transform_up(each)?.data)
}
