//! DataFusion drops the `ORDER BY` of a subquery, `WITH` query or view that has no `LIMIT` of its own. The SQL standard
//! allows that, but it surprises users.
//!
//! ```text
//! t.x is 1, 3, 2
//! SELECT * FROM (SELECT x FROM t ORDER BY x DESC) LIMIT 1
//!   DataFusion: 1
//!   right:      3
//! ```
//!
//! `options.rs` turns that off, which is not enough: the physical optimizer still drops a sort below an aggregate or a
//! window, and shares the work above a sort among threads, which mixes the rows again.
//!
//! Here the order is handed to what depends on it: the result, a `LIMIT`, and the aggregates and window functions that
//! take rows as they come. It is dropped below everything else, where it would only cost time.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/15886>

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Projection, Sort, SortExpr, WindowFrameUnits,
};

use super::correlation::is_correlated;

const AGGREGATES_IN_ORDER: [&str; 5] = ["array_agg", "first_value", "last_value", "nth_value", "string_agg"];
/// Without an `ORDER BY` of their own all rows are peers, whatever their order.
const RANKS: [&str; 4] = ["cume_dist", "dense_rank", "percent_rank", "rank"];

pub fn keep_or_drop(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(lifted(plan.transform_up_with_subqueries(in_node)?.data)?.data)
}

fn in_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !node.inputs().into_iter().any(|input| way_to_sort(input).is_some()) {
        return Ok(Transformed::no(node));
    }
    match &node {
        // Only `EXISTS` takes such a limit, and no order matters to it.
        LogicalPlan::Limit(_) if is_correlated(&node) => node.map_children(unsorted),
        LogicalPlan::Limit(_) => node.map_children(lifted),
        LogicalPlan::Window(_) => in_order(node).map(Transformed::yes),
        LogicalPlan::Aggregate(groups) if groups.aggr_expr.iter().any(takes_rows_as_they_come) => {
            in_order(node).map(Transformed::yes)
        }
        LogicalPlan::Distinct(Distinct::On(first)) if first.sort_expr.is_none() => in_order(node).map(Transformed::yes),
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Union(_) => node.map_children(unsorted),
        _ => Ok(Transformed::no(node)),
    }
}

/// The nodes above the sort that gives `plan` its order, if one does.
fn way_to_sort(mut plan: &LogicalPlan) -> Option<Vec<&LogicalPlan>> {
    let mut way = Vec::new();
    loop {
        let input = match plan {
            LogicalPlan::Sort(_) => return Some(way),
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::SubqueryAlias(node) => &node.input,
            LogicalPlan::Filter(node) => &node.input,
            LogicalPlan::Limit(node) => &node.input,
            _ => return None,
        };
        way.push(std::mem::replace(&mut plan, input));
    }
}

fn is_limit(node: &&LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Limit(_))
}

fn unsorted(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(Sort { input, fetch: None, .. }) => Ok(Transformed::yes(Arc::unwrap_or_clone(input))),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            plan.map_children(unsorted)
        }
        other => Ok(Transformed::no(other)),
    }
}

/// Sorts last. DataFusion may share any work above a sort among threads, which mixes the rows again.
fn lifted(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let works = |node: &LogicalPlan| match node {
        LogicalPlan::Projection(projection) => projection.expr.iter().any(|expr| !is_column(expr)),
        other => matches!(other, LogicalPlan::Filter(_)),
    };
    if !way_to_sort(&plan).is_some_and(|way| way.into_iter().any(works)) {
        return Ok(Transformed::no(plan));
    }
    let schema = plan.schema().clone();
    let (plan, keys) = with_keys(plan)?;
    sorted(plan, keys, schema).map(Transformed::yes)
}

fn is_column(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_column(&alias.expr),
        other => matches!(other, Expr::Column(_)),
    }
}

fn sorted(plan: LogicalPlan, keys: Vec<SortExpr>, schema: DFSchemaRef) -> Result<LogicalPlan> {
    let sort = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
    Ok(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(sort), schema)))
}

/// The plan with its sort's keys as further columns, and the order in terms of those. Only a `LIMIT` keeps the sort.
fn with_keys(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    let (limited, mut keys) = (way_to_sort(&plan).is_some_and(|way| way.iter().any(is_limit)), Vec::new());
    let plan = carry_keys(plan, limited, &mut keys)?;
    let columns = plan.schema().columns().split_off(plan.schema().fields().len() - keys.len());
    Ok((plan, keys.iter().zip(columns).map(|(key, column)| key.with_expr(Expr::Column(column))).collect()))
}

fn carry_keys(plan: LogicalPlan, limited: bool, keys: &mut Vec<SortExpr>) -> Result<LogicalPlan> {
    if let LogicalPlan::Sort(sort) = &plan {
        keys.clone_from(&sort.expr);
        let input = if limited { Arc::new(plan.clone()) } else { sort.input.clone() };
        let names = (0..).map(|number| format!("__order_{number}"));
        let free = names.filter(|name| !input.schema().has_column_with_unqualified_name(name));
        let added = keys.iter().zip(free).map(|(key, name)| key.expr.clone().alias(name));
        let columns = input.schema().iter().map(Expr::from).chain(added).collect();
        return Projection::try_new(columns, input).map(LogicalPlan::Projection);
    }
    match plan.map_children(|input| carry_keys(input, limited, keys).map(Transformed::yes))?.data {
        LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
            let below: Vec<Column> = input.schema().columns();
            expr.extend(below[below.len() - keys.len()..].iter().cloned().map(Expr::Column));
            Projection::try_new(expr, input).map(LogicalPlan::Projection)
        }
        other => other.recompute_schema(),
    }
}

fn takes_rows_as_they_come(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => takes_rows_as_they_come(&alias.expr),
        Expr::AggregateFunction(call) => {
            AGGREGATES_IN_ORDER.contains(&call.func.name()) && call.params.order_by.is_empty() && !call.params.distinct
        }
        Expr::WindowFunction(call) => {
            call.params.order_by.is_empty()
                && call.params.window_frame.units == WindowFrameUnits::Rows
                && !RANKS.contains(&call.fun.name())
        }
        _ => false,
    }
}

/// Gives the input's order to the node's functions that have none. A window also passes it on.
fn in_order(node: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, names, mut keys) = (node.schema().clone(), NamePreserver::new(&node), Vec::new());
    let node = node.map_children(|input| {
        let (input, own) = with_keys(input)?;
        keys = own;
        Ok(Transformed::yes(input))
    })?;
    let ordered = node.data.map_expressions(|expr| {
        if !takes_rows_as_they_come(&expr) {
            return Ok(Transformed::no(expr));
        }
        let (name, mut call) = (names.save(&expr), expr.unalias_nested().data);
        match &mut call {
            Expr::AggregateFunction(call) => call.params.order_by.clone_from(&keys),
            Expr::WindowFunction(call) => call.params.order_by.clone_from(&keys),
            _ => {}
        }
        Ok(Transformed::yes(name.restore(call)))
    })?;
    match ordered.data {
        LogicalPlan::Window(window) => {
            let window = LogicalPlanBuilder::from(window.input).window(window.window_expr)?.build()?;
            sorted(window, keys, schema)
        }
        LogicalPlan::Distinct(Distinct::On(first)) => {
            let order = first.on_expr.iter().map(|key| key.clone().sort(true, false)).chain(keys).collect();
            Ok(LogicalPlan::Distinct(Distinct::On(first.with_sort_expr(order)?)))
        }
        other => Ok(other),
    }
}
