//! Puts a checkpoint before each of the engine's rules, and bounds what a rule can make of a plan.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;

use super::Rules;
use crate::datafusion::limits::budget::{checkpoint, give_up};
use crate::datafusion::limits::inlined;
use crate::datafusion::limits::plans::Size;

type Plan = Arc<dyn ExecutionPlan>;

const MAX_JOIN_LOOKUPS: usize = 10_000_000;

/// Call it when all other rules are in place.
pub fn watch_rules(rules: Rules) -> Rules {
    let Rules { analyzer, optimizer, physical } = rules;
    Rules {
        analyzer: analyzer.into_iter().map(|rule| Arc::new(Watched(rule)) as _).collect(),
        optimizer: optimizer.into_iter().map(|rule| Arc::new(Watched(rule)) as _).collect(),
        physical: physical.into_iter().map(|rule| Arc::new(Watched(rule)) as _).collect(),
    }
}

#[derive(Debug)]
struct Watched<Rule: ?Sized>(Arc<Rule>);

impl AnalyzerRule for Watched<dyn AnalyzerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        checkpoint();
        self.0.analyze(plan, options)
    }
}

impl OptimizerRule for Watched<dyn OptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        checkpoint();
        if self.name() == "push_down_filter" {
            check_pushed_filter(&plan).unwrap_or_else(|error| give_up(error));
        }
        if self.name() == "eliminate_cross_join" && has_too_many_joins(&plan)? {
            return Ok(Transformed::no(plan));
        }
        let rewritten = self.0.rewrite(plan, config)?;
        if rewritten.transformed {
            let mut size = Size::new();
            let counted =
                rewritten.data.apply_expressions(|expr| size.add_expr(expr).map(|_| TreeNodeRecursion::Continue));
            counted.unwrap_or_else(|error| give_up(error));
        }
        Ok(rewritten)
    }
}

impl PhysicalOptimizerRule for Watched<dyn PhysicalOptimizerRule + Send + Sync> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        checkpoint();
        self.0.optimize(plan, options)
    }

    fn optimize_with_context(&self, plan: Plan, context: &dyn PhysicalOptimizerContext) -> Result<Plan> {
        checkpoint();
        match inlined::is_too_large_for(self.name(), &plan)? {
            true => Ok(plan),
            false => self.0.optimize_with_context(plan, context),
        }
    }
}

/// To reorder joins, the engine looks for each one's keys among the columns of all the others, in one step. Very many
/// stay in the order in which they were written.
fn has_too_many_joins(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        let (mut joins, columns) = (0_usize, node.schema().fields().len());
        node.apply(|below| {
            joins += usize::from(matches!(below, LogicalPlan::Join(_)));
            let goes_on = matches!(below, LogicalPlan::Join(_) | LogicalPlan::Filter(_));
            Ok(if goes_on { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
        })?;
        Ok(if joins.pow(2) * columns > MAX_JOIN_LOOKUPS {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}

/// In one step, a filter is copied into each input of a union, or gets a projection's expression for each column.
fn check_pushed_filter(mut plan: &LogicalPlan) -> Result<()> {
    let (mut predicates, mut size) = (Vec::new(), Size::new());
    while let LogicalPlan::Filter(filter) = plan {
        predicates.push(&filter.predicate);
        plan = &filter.input;
    }
    match plan {
        _ if predicates.is_empty() => Ok(()),
        LogicalPlan::Union(union) => predicates.into_iter().try_for_each(|predicate| {
            let parts = size.add_expr(predicate)?;
            size.add_parts(parts * union.inputs.len().saturating_sub(1))
        }),
        LogicalPlan::Projection(projection) => {
            let mut uses = HashMap::new();
            predicates.iter().for_each(|predicate| predicate.add_column_ref_counts(&mut uses));
            uses.into_iter().try_for_each(|(column, times)| {
                let Some(at) = projection.schema.maybe_index_of_column(column) else { return Ok(()) };
                let parts = size.add_expr(&projection.expr[at])?;
                size.add_parts(parts * (times - 1))
            })
        }
        _ => Ok(()),
    }
}
