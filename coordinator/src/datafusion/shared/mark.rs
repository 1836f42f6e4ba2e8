//! The node above each copy. No filter passes it and it needs all columns, so the copies keep the same rows.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};

use super::copies::{Identity, holds, identity, is_unsteady, repeated};
use crate::datafusion::limits::checkpoint;

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Mark {
    /// All copies of one node have the same.
    pub number: u128,
    /// Whether the copies would differ by chance, so that no saving is a reason to compute them twice.
    pub is_required: bool,
    input: LogicalPlan,
}

impl Mark {
    pub fn required(number: u128, input: LogicalPlan) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { number, is_required: true, input }) })
    }

    pub fn of(node: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(Extension { node }) = node { node.as_any().downcast_ref() } else { None }
    }
}

impl UserDefinedLogicalNodeCore for Mark {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { number: self.number, is_required: self.is_required, input: inputs.remove(0) })
    }
}

pub fn mark(plan: LogicalPlan, nodes: Vec<Identity>) -> Result<LogicalPlan> {
    let numbers = HashMap::<_, _>::from_iter(nodes.into_iter().map(|node| (node, rand::random())));
    if numbers.is_empty() {
        return Ok(plan);
    }
    let mut is_below_mark = false;
    let marked = plan.transform_down_with_subqueries(|input| {
        checkpoint();
        let number = identity(&input).and_then(|own| numbers.get(&own).copied()).filter(|_| !is_below_mark);
        is_below_mark = number.is_some() || Mark::of(&input).is_some();
        Ok(match number {
            Some(number) => Transformed::yes(LogicalPlan::Extension(Extension {
                node: Arc::new(Mark { number, is_required: false, input }),
            })),
            None => Transformed::no(input),
        })
    });
    Ok(marked?.data)
}

/// Whether an optimized plan's answer depends on it. Stages on different workers can share nothing.
pub fn must_share(plan: &LogicalPlan) -> Result<bool> {
    Ok(holds(plan, &mut |node| Mark::of(node).is_some()) || repeated(plan)?.iter().any(|(node, _)| is_unsteady(node)))
}

/// Marks the repeated groupings whose values can differ. It must be the analyzer's last rule.
#[derive(Debug)]
pub struct MarkUnsteady;

impl AnalyzerRule for MarkUnsteady {
    fn name(&self) -> &str {
        "mark_unsteady_copies"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut nodes = repeated(&plan)?;
        nodes.retain(|(node, _)| matches!(node, LogicalPlan::Aggregate(_)) && is_unsteady(node));
        mark(plan, nodes)
    }
}

/// The engine's rule that pushes filters down, stopped at marks. It would take a filter without columns, such as
/// `random() < 0.1`, past any node, and so into the rows of all copies.
#[derive(Debug)]
pub struct StopFilters(pub Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for StopFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut below = &plan;
        while let LogicalPlan::Filter(filter) = below {
            below = &filter.input;
        }
        if Mark::of(below).is_some() { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

/// Where every copy has a filter on its keys, it takes their marks away, so that the filters can prune. It must run just
/// before filters are pushed down, and then acts in the optimizer's second pass.
#[derive(Debug)]
pub struct UnmarkFiltered;

/// The mark below a filter that has a term on the grouping's keys alone.
fn filtered(node: &LogicalPlan) -> Option<&Mark> {
    let LogicalPlan::Filter(filter) = node else { return None };
    let mark = Mark::of(match &*filter.input {
        LogicalPlan::Projection(projection) => &projection.input,
        other => other,
    })?;
    let (LogicalPlan::Aggregate(grouping), false) = (&mark.input, mark.is_required) else { return None };
    let keys = &grouping.schema.columns()[..grouping.group_expr_len().ok()?];
    let is_on_keys = |term: &&Expr| term.column_refs().into_iter().all(|column| keys.contains(column));
    split_conjunction(&filter.predicate).iter().any(is_on_keys).then_some(mark)
}

impl OptimizerRule for UnmarkFiltered {
    fn name(&self) -> &str {
        "unmark_filtered_copies"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut unfiltered = HashMap::<u128, i64>::new();
        plan.apply_with_subqueries(|node| {
            for (mark, change) in [(Mark::of(node), 1), (filtered(node), -1)] {
                mark.inspect(|mark| *unfiltered.entry(mark.number).or_default() += change);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let free =
            HashSet::<_>::from_iter(unfiltered.into_iter().filter(|(_, count)| *count == 0).map(|(number, _)| number));
        if free.is_empty() {
            return Ok(Transformed::no(plan));
        }
        plan.transform_up_with_subqueries(|node| match Mark::of(&node).filter(|mark| free.contains(&mark.number)) {
            Some(mark) => Ok(Transformed::yes(mark.input.clone())),
            None => Ok(Transformed::no(node)),
        })
    }
}
