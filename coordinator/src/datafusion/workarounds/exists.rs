//! DataFusion can run `EXISTS` only in a filter, where it becomes a join. It fails in a select list, an aggregate, a
//! window or a join's condition.
//!
//! ```text
//! SELECT EXISTS (SELECT 1 FROM i WHERE i.k = o.k) FROM o
//!   DataFusion: "Physical plan does not support logical expression Exists"
//!   right:      true or false for each row
//! ```
//!
//! Here DataFusion is made to join the node's input as it would for a filter. The column in which that mark join flags
//! the matching rows then takes the place of the `EXISTS`.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/23022>

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, Projection};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub struct JoinAnywhere;

fn holds_exists(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Exists(_)))).unwrap_or_default()
}

impl OptimizerRule for JoinAnywhere {
    fn name(&self) -> &str {
        "join_exists_anywhere"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use LogicalPlan::{Aggregate, Join, Window};
        let stop =
            |expr: &Expr| Ok(if holds_exists(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
        if !matches!(node, LogicalPlan::Projection(_) | Aggregate(_) | Window(_) | Join(_))
            || node.apply_expressions(stop)? != TreeNodeRecursion::Stop
        {
            return Ok(Transformed::no(node));
        }
        Ok(Transformed::yes(match node {
            Join(mut join) if join.join_type == JoinType::Inner && join.filter.as_ref().is_some_and(holds_exists) => {
                let all = join.filter.take().into_iter().flat_map(split_conjunction_owned);
                let (later, own): (Vec<_>, Vec<_>) = all.partition(holds_exists);
                join.filter = conjunction(own);
                let later = conjunction(later).expect("the filter holds one");
                LogicalPlan::Filter(Filter::try_new(later, Arc::new(Join(join)))?)
            }
            node => with_marks(node, config)?,
        }))
    }
}

fn with_marks(node: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let (schema, names) = (node.schema().clone(), NamePreserver::new(&node));
    let mut inputs = Vec::from_iter(node.inputs().into_iter().cloned());
    let marked = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let marked = expr.transform_up(|part| match part {
            Expr::Exists(exists) => mark(exists, &mut inputs, config).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        })?;
        Ok(if marked.transformed { marked.update_data(|expr| name.restore(expr)) } else { marked })
    })?;
    let mut inputs = inputs.into_iter();
    let node =
        marked.data.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()?;
    if node.schema().fields().len() == schema.fields().len() {
        return Ok(node);
    }
    Ok(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(node), schema)))
}

/// Joins the subquery to the input whose columns it uses, and gives what stands for it above that join.
fn mark(exists: Exists, inputs: &mut [LogicalPlan], config: &dyn OptimizerConfig) -> Result<Expr> {
    let has_columns = |input: &&mut LogicalPlan| {
        let has =
            |used: &Expr| matches!(used, Expr::OuterReferenceColumn(_, column) if input.schema().has_column(column));
        exists.subquery.outer_ref_columns.iter().all(has)
    };
    if let Some(input) = inputs.iter_mut().find(has_columns) {
        // Under IS TRUE it cannot become a semi join, which would drop the other rows.
        let filter = Filter::try_new(Expr::Exists(exists).is_true(), Arc::new(input.clone()))?;
        let joined = DecorrelatePredicateSubquery::new().rewrite(LogicalPlan::Filter(filter), config)?.data;
        if let [LogicalPlan::Filter(Filter { predicate: Expr::IsTrue(mark), input: join, .. })] = joined.inputs()[..] {
            *input = LogicalPlan::clone(join);
            return Ok(Expr::clone(mark));
        }
    }
    not_impl_err!("a subquery cannot use the outer query's columns in this way; write it as a join")
}
