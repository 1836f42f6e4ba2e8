//! Keeps -0.0 equal to 0.0 in lists, `CASE`, `DISTINCT` aggregates, windows and sorts, as it is under `=`.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::datafusion::rules::rewrite::rewrite_holding;

/// Puts the other zero into a list that has one. It is an optimizer's rule, since the simplifier makes lists of `OR`s.
#[derive(Debug)]
pub struct BothZeros;

impl OptimizerRule for BothZeros {
    fn name(&self) -> &str {
        "both_zeros"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let add = |mut part: Expr, _: &DFSchema| {
            let (Some(other), Expr::InList(test)) = (missing_zero(&part), &mut part) else {
                return Ok(Transformed::no(part));
            };
            test.list.push(lit(other));
            Ok(Transformed::yes(part))
        };
        rewrite_holding(plan, |part| missing_zero(part).is_some(), add)
    }
}

fn missing_zero(expr: &Expr) -> Option<ScalarValue> {
    let Expr::InList(InList { list, .. }) = expr else { return None };
    let literals = || list.iter().filter_map(Expr::as_literal);
    let other = literals().find_map(|value| match *value {
        ScalarValue::Float64(Some(zero)) if zero == 0.0 => Some(ScalarValue::from(-zero)),
        ScalarValue::Float32(Some(zero)) if zero == 0.0 => Some(ScalarValue::from(-zero)),
        _ => None,
    })?;
    literals().all(|value| *value != other).then_some(other)
}

/// For floats that the engine would tell apart by their bits. Adding zero drops the sign of a zero, and changes nothing else.
pub fn drop_signs<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let drop_sign = |operand: &mut Expr| {
        let zero = lit(ScalarValue::new_zero(&operand.get_type(schema).ok().filter(DataType::is_floating)?).ok()?);
        let done = matches!(operand, Expr::BinaryExpr(sum) if sum.op == Operator::Plus && *sum.right == zero);
        (!done).then(|| *operand = std::mem::take(operand) + zero)
    };
    operands.into_iter().filter_map(drop_sign).count() > 0
}
