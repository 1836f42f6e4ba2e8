//! Ends each of the optimizer's passes. It changes nothing, and refuses a plan that has grown past the limits.
//!
//! ```text
//! Aggregate: approx_percentile_cont(x, 0.5, 1000000)
//! error: approx_percentile_cont takes at most 10000 centroids
//! ```

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::datafusion::limits::budget::give_up;
use crate::datafusion::limits::plans::check_plan;
use crate::datafusion::limits::refusal;

const MAX_CENTROIDS: i64 = 10_000;

#[derive(Debug)]
pub struct CheckLimits;

impl OptimizerRule for CheckLimits {
    fn name(&self) -> &str {
        "check_limits"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        check_plan(&plan).unwrap_or_else(|error| give_up(error));
        plan.apply_with_subqueries(|node| match node {
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
                node.apply_expressions(|expr| expr.apply(check_centroids))
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })?;
        Ok(Transformed::no(plan))
    }
}

fn check_centroids(expr: &Expr) -> Result<TreeNodeRecursion> {
    let (name, args) = match expr {
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return Ok(TreeNodeRecursion::Continue),
    };
    let is_too_many = |part: &Expr| {
        let count = part.as_literal().and_then(|value| value.cast_to(&arrow::datatypes::DataType::Float64).ok());
        Ok(matches!(count, Some(ScalarValue::Float64(Some(count))) if count > MAX_CENTROIDS as f64))
    };
    match args.last() {
        Some(last) if name.starts_with("approx_percentile") && last.exists(is_too_many)? => {
            Err(refusal(format!("{name} takes at most {MAX_CENTROIDS} centroids")))
        }
        _ => Ok(TreeNodeRecursion::Continue),
    }
}
