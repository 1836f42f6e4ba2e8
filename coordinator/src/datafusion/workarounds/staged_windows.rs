//! A window that is right on one node can go wrong in a stage of `datafusion-distributed`, in two ways.
//!
//! DataFusion leaves a key out of a window's sort if it is constant or equal to another. A worker that is sent a stage
//! does not know that of the stage's input, and fails. So [`SortByEveryKey`] has the sort name every key. The order of
//! the rows is the same.
//!
//! ```text
//! SELECT row_number() OVER (PARTITION BY k) FROM t WHERE k = 1
//!   DataFusion: "Expects PARTITION BY expression to be ordered"
//!   right:      1, 2, ...
//! ```
//!
//! A window function also loses its `FILTER` and `IGNORE NULLS` on its way to a worker, without an error.
//! [`loses_a_clause`] finds such a plan, which then runs without stages.
//!
//! ```text
//! SELECT count(*) FILTER (WHERE v > 1) OVER (PARTITION BY k) FROM t
//!   DataFusion: counts every row
//!   right:      counts those with v > 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct SortByEveryKey;

impl PhysicalOptimizerRule for SortByEveryKey {
    fn name(&self) -> &str {
        "sort_by_every_key"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(in_window)?.data)
    }
}

fn in_window(node: Plan) -> Result<Transformed<Plan>> {
    let (calls, input) = match (node.downcast_ref::<BoundedWindowAggExec>(), node.downcast_ref::<WindowAggExec>()) {
        (Some(window), _) if window.input_order_mode == InputOrderMode::Sorted => {
            (window.window_expr(), window.input())
        }
        (_, Some(window)) => (window.window_expr(), window.input()),
        _ => return Ok(Transformed::no(node)),
    };
    let sort = input.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none());
    let order: Vec<PhysicalSortExpr> =
        sort.map(SortExec::expr).or(input.output_ordering()).into_iter().flatten().cloned().collect();
    let keys = calls[0].partition_by();
    if keys.iter().all(|key| order.iter().take(keys.len()).any(|sorted| sorted.expr.eq(key))) {
        return Ok(Transformed::no(node));
    }
    let (first, _) = input.equivalence_properties().find_longest_permutation(keys)?;
    let Some(order) = LexOrdering::new(first.into_iter().chain(order)) else { return Ok(Transformed::no(node)) };
    let sorted: Plan =
        Arc::new(SortExec::new(order, sort.map_or(input, SortExec::input).clone()).with_preserve_partitioning(true));
    node.map_children(|_| Ok(Transformed::yes(sorted.clone())))
}

/// Whether the plan has a window function with `FILTER` or `IGNORE NULLS`.
pub fn loses_a_clause(logical: &LogicalPlan) -> Result<bool> {
    let has_clause = |part: &Expr| {
        let Expr::WindowFunction(call) = part else { return Ok(false) };
        Ok(call.params.filter.is_some() || call.params.null_treatment == Some(NullTreatment::IgnoreNulls))
    };
    let stop_at_one =
        |expr: &Expr| Ok(if expr.exists(has_clause)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(logical.apply_with_subqueries(|node| node.apply_expressions(stop_at_one))? == TreeNodeRecursion::Stop)
}
