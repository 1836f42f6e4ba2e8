//! Mends the engine's operators and functions where they answer wrongly.

mod both_zeros;
mod changes;
mod correlation;
pub mod distinct_from;
mod exists;
mod extremes;
mod far_years;
mod join_keys;
pub mod named_windows;
mod namesakes;
mod needs;
mod one_row;
mod quantified;
mod round;
mod rows;
mod set_operations;
mod similar;
mod sorts;
mod staged_windows;
mod to_char;
mod unknown;
mod unwrap_casts;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};

pub use self::staged_windows::SortByEveryKey;
use super::rules::Rules;

pub fn configure(options: &mut ConfigOptions) {
    // The filter that `min` and `max` offer a scan leaves out some of the aggregates, whose rows it would lose.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // The engine's two kinds of plan disagree on whether `x IS TRUE` can be null, and grouping by it fails this check.
    options.execution.skip_physical_aggregate_schema_check = true;
    // `sorts.rs` drops only the sorts that nothing depends on.
    options.sql_parser.enable_subquery_sort_elimination = false;
}

pub fn register(state: SessionState) -> Result<SessionState> {
    to_char::register(extremes::register(far_years::register(state)?)?)
}

/// The rules that rewrite a plan go first, so that the comparisons they make get their types like any others.
pub fn add_rules(rules: &mut Rules) {
    let first: [Arc<dyn AnalyzerRule + Send + Sync>; 7] = [
        Arc::new(Mend("change_tables_in_memory", changes::as_rewrite)),
        Arc::new(Mend("keep_inner_order", sorts::keep_or_drop)),
        Arc::new(Mend("count_duplicates", set_operations::count_duplicates)),
        Arc::new(Mend("keep_unknown", unknown::keep)),
        Arc::new(Mend("check_correlation", correlation::check)),
        Arc::new(similar::RULE),
        Arc::new(round::RULE),
    ];
    rules.analyzer.splice(0..0, first);
    insert_before(rules, "decorrelate_predicate_subquery", Arc::new(exists::JoinAnywhere));
    insert_before(rules, "extract_equijoin_predicate", Arc::new(join_keys::UnmatchNulls));
    insert_before(rules, "eliminate_cross_join", Arc::new(join_keys::KeepApart));
    insert_before(rules, "check_limits", Arc::new(both_zeros::BothZeros));
    unwrap_casts::guard_simplifier(&mut rules.optimizer);
    namesakes::guard_pushdown(rules);
}

fn insert_before(rules: &mut Rules, name: &str, rule: Arc<dyn OptimizerRule + Send + Sync>) {
    let at = rules.optimizer.iter().position(|own| own.name() == name).expect("the engine has this rule");
    rules.optimizer.insert(at, rule);
}

/// A view's types are coerced when it is created, which would hide rows and literals from these rules behind casts.
pub fn in_view(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))) {
        return Ok(plan);
    }
    let options = ConfigOptions::new();
    [similar::RULE, round::RULE].iter().try_fold(unknown::keep(plan)?, |plan, rule| rule.analyze(plan, &options))
}

/// A rule's name, and what it makes of a whole plan.
#[derive(Debug)]
struct Mend(&'static str, fn(LogicalPlan) -> Result<LogicalPlan>);

impl AnalyzerRule for Mend {
    fn name(&self) -> &str {
        self.0
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.1(plan)
    }
}
