//! Finds the groupings and windows that a plan has more than once.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::datafusion::limits::checkpoint;

/// Plans are equal whatever their scans read, so the addresses of the tables go with them.
pub type Identity = (LogicalPlan, Vec<usize>);

#[derive(Default)]
struct Uses {
    count: usize,
    /// Whether a copy is certain to be computed whole. The keys of a join above would prune it.
    is_whole: bool,
}

pub fn holds(plan: &LogicalPlan, is_wanted: &mut dyn FnMut(&LogicalPlan) -> bool) -> bool {
    let visit =
        |node: &LogicalPlan| Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    plan.apply_with_subqueries(visit).is_ok_and(|end| end == TreeNodeRecursion::Stop)
}

/// A window that sorts nothing streams its rows, which may be far too many to keep.
fn can_be_shared(node: &LogicalPlan) -> bool {
    let sorts = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => !call.params.partition_by.is_empty() || !call.params.order_by.is_empty(),
        _ => false,
    };
    match node {
        LogicalPlan::Window(window) => window.window_expr.iter().any(sorts),
        _ => matches!(node, LogicalPlan::Aggregate(_)),
    }
}

/// `None` unless it can be shared, and is meant to give the same rows each time.
pub fn identity(node: &LogicalPlan) -> Option<Identity> {
    let mut tables = Vec::new();
    let mut varies = |part: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = part {
            tables.push(Arc::as_ptr(&scan.source).addr());
        }
        part.expressions().iter().any(|expr| expr.is_volatile() || expr.contains_outer())
    };
    (can_be_shared(node) && !holds(node, &mut varies)).then(|| (node.clone(), tables))
}

/// Those that must be shared, or gain by it. It leaves out those that only the copies of another repeat.
pub fn repeated(plan: &LogicalPlan) -> Result<Vec<Identity>> {
    let (mut candidates, mut found) = (0, HashMap::new());
    let is_recursive = holds(plan, &mut |node| {
        candidates += usize::from(can_be_shared(node));
        matches!(node, LogicalPlan::RecursiveQuery(_))
    });
    if !is_recursive && candidates > 1 {
        count(plan, false, &mut found)?;
    }
    found.retain(|(node, _), uses| uses.count > 1 && (uses.is_whole || is_unsteady(node)));
    Ok(found.into_keys().collect())
}

#[recursive::recursive]
fn count(node: &LogicalPlan, is_joined: bool, found: &mut HashMap<Identity, Uses>) -> Result<TreeNodeRecursion> {
    checkpoint();
    if let Some(own) = identity(node) {
        let uses = found.entry(own).or_default();
        (uses.count, uses.is_whole) = (uses.count + 1, uses.is_whole || !is_joined);
        if uses.count > 1 {
            return Ok(TreeNodeRecursion::Continue);
        }
    }
    let is_joined = match node {
        LogicalPlan::Aggregate(own) if own.group_expr.is_empty() => false,
        _ => is_joined || matches!(node, LogicalPlan::Join(_)),
    };
    node.inputs().into_iter().try_for_each(|input| count(input, is_joined, found).map(drop))?;
    node.apply_subqueries(|subquery| count(subquery, false, found))
}

/// Whether its values may depend on the order in which rows arrive.
pub fn is_unsteady(plan: &LogicalPlan) -> bool {
    holds(plan, &mut |node| {
        let LogicalPlan::Aggregate(own) = node else { return matches!(node, LogicalPlan::Window(_)) };
        let results = own.schema.fields().iter().rev().zip(own.aggr_expr.iter().rev());
        results.into_iter().any(|(field, total)| match total.clone().unalias_nested().data {
            Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "avg") => {
                field.data_type().is_floating()
            }
            Expr::AggregateFunction(call) => {
                !matches!(call.func.name(), "count" | "min" | "max" | "bool_and" | "bool_or")
            }
            _ => true,
        })
    })
}
