//! Changes parts of a plan's expressions, and leaves the names of its columns alone.
//!
//! The functions take their closures as `dyn`, since each type of closure would compile the engine's walks once more.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;

/// A rule that is [`rewrite_holding`] on every node of a plan and of its subqueries.
#[derive(Debug)]
pub struct Rewrite {
    pub name: &'static str,
    pub wanted: fn(&Expr) -> bool,
    pub change: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
}

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(|node| rewrite_holding(node, self.wanted, &self.change))?.data)
    }
}

/// Applies `change` from the leaves up to the node's expressions that hold a `wanted` part, and keeps their names.
pub fn rewrite_holding(
    plan: LogicalPlan,
    wanted: fn(&Expr) -> bool,
    change: &dyn Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let holds = |expr: &Expr| expr.exists(|part| Ok(wanted(part)));
    let stop_at_one =
        |expr: &Expr| Ok(if holds(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    if plan.apply_expressions(stop_at_one)? != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(plan));
    }
    let schema = input_schema(&plan)?;
    rewrite_named(plan, &holds, &|part| change(part, &schema))
}

/// The columns that a node's expressions can name.
pub fn input_schema(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => {
            Arc::new(DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?)
        }
        (_, [input]) => input.schema().clone(),
        (LogicalPlan::Union(_), _) => Arc::new(DFSchema::empty()),
        (_, inputs) => Arc::new(merge_schema(inputs)),
    })
}

/// Applies `change` from the leaves up to those of the node's expressions that `holds` picks, and keeps their names.
pub fn rewrite_named(
    plan: LogicalPlan,
    holds: &dyn Fn(&Expr) -> Result<bool>,
    change: &dyn Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    let named = |expr: Expr| {
        if !holds(&expr)? {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        Ok(expr.transform_up(change)?.update_data(|expr| name.restore(unnamed(expr))))
    };
    plan.map_expressions(
        |expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(named) } else { named(expr) },
    )
}

/// Without an alias that only repeats its name.
fn unnamed(expr: Expr) -> Expr {
    match expr {
        Expr::Alias(Alias { expr, relation, name, metadata: None })
            if expr.qualified_name() == (relation.clone(), name.clone()) =>
        {
            *expr
        }
        _ => expr,
    }
}
