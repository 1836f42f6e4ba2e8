//! DataFusion's `IN` list compares floats by their bits, so it tells -0.0 from 0.0, though `=` does not. A short list
//! is right because it becomes `OR`s, and many `OR`s are wrong because they become a list.
//!
//! ```text
//! x is -0.0
//! SELECT x = 0.0, x IN (0.0, 1.0, 2.0, 3.0)
//!   DataFusion: true, false
//!   right:      true, true
//! ```
//!
//! Here a list that has one zero gets the other too.
//!
//! Upstream: <https://github.com/apache/datafusion/pull/25186>

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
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
        rewrite_holding(plan, |part| missing_zero(part).is_some(), &add)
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
