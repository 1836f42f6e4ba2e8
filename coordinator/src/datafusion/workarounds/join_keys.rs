//! DataFusion loses or changes the keys of inner joins. It takes a group of them apart, and puts it together again in
//! an order that avoids cross joins. It then loses a key that uses columns of two tables, as `c.x = a.x + b.x` does. It
//! also matches nulls in all of the group's joins or in none, so `=` and `IS NOT DISTINCT FROM` get each other's
//! meaning.
//!
//! ```text
//! t(x, y) is (1, 1), (NULL, 2)
//! SELECT count(*) FROM t a JOIN t b ON a.x = b.x JOIN t c ON c.y IS NOT DISTINCT FROM a.y
//!   DataFusion: 2
//!   right:      1
//! ```
//!
//! A projection ends a group, so [`KeepApart`] puts one around such joins. The optimizer later removes it.
//!
//! DataFusion also adds an `=` from a later filter to the keys of a join that matches nulls. [`UnmatchNulls`] first
//! turns those keys back into conditions, so that DataFusion chooses among them all afresh.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, Operator, Projection, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub struct KeepApart;

impl OptimizerRule for KeepApart {
    fn name(&self) -> &str {
        "keep_joins_apart"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let matches_nulls = join.null_equality == NullEquality::NullEqualsNull;
        let is_mixed = |key: &Expr| {
            let columns = key.column_refs();
            let mut tables = columns.iter().map(|column| column.relation.as_ref());
            tables.next().is_some_and(|first| tables.any(|other| other.is_none() || other != first))
        };
        if !is_inner(&node) || !(matches_nulls || join.on.iter().any(|(left, right)| is_mixed(left) || is_mixed(right)))
        {
            return Ok(Transformed::no(node));
        }
        let node = node.map_children(apart)?;
        if matches_nulls { apart(node.data) } else { Ok(node) }
    }
}

#[derive(Debug)]
pub struct UnmatchNulls;

impl OptimizerRule for UnmatchNulls {
    fn name(&self) -> &str {
        "unmatch_nulls"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(join) = &mut node else { return Ok(Transformed::no(node)) };
        let is_equality = |part: &Expr| matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }));
        let mixes = join.null_equality == NullEquality::NullEqualsNull
            && join.filter.iter().flat_map(split_conjunction).any(is_equality);
        if mixes {
            let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
            join.filter = conjunction(keys.chain(join.filter.take()));
            join.null_equality = NullEquality::NullEqualsNothing;
        }
        Ok(Transformed::new_transformed(node, mixes))
    }
}

fn is_inner(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.join_type == JoinType::Inner)
}

fn apart(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !is_inner(&plan) {
        return Ok(Transformed::no(plan));
    }
    let schema = plan.schema().clone();
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(plan), schema))))
}
