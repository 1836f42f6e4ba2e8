//! A second plan for a query that has run out of memory. Its joins can spill, and its partitions and batches are few and
//! small enough for each operator to have room to.

use std::sync::Arc;

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::prelude::SessionConfig;

use super::rules::physical::merge_joins::{MergeJoins, can_merge};
use super::rules::physical::sort_for_limits::SortForLimits;
use super::tap::{BATCH_ROWS, Plan};
use crate::runtime::Runtime;

/// The memory that a query needs for each of its partitions, and for each row of their batches.
const BYTES_PER_PARTITION: usize = 256 << 20;
const BYTES_PER_BATCH_ROW: usize = 32 << 10;
const MIN_BATCH_ROWS: usize = 256;
/// A sort needs about as much again as it holds to put that in order, and the operators above it need some too.
const SPILLING_PERCENT: usize = 25;

/// It marks a session's configuration.
struct Frugal;

/// Whether any of its operators could spill.
pub fn may_help(plan: &Plan, runtime: &Runtime) -> bool {
    let spills = |node: &Plan| {
        node.is::<SortExec>()
            || node.downcast_ref::<AggregateExec>().is_some_and(|groups| !groups.group_expr().is_empty())
            || can_merge(node).is_some()
    };
    runtime.can_spill() && plan.exists(|node| Ok(spills(node))).unwrap_or(false)
}

/// The part of [`session`] that a worker repeats for a stage.
pub fn configure(config: &mut SessionConfig, runtime: &Runtime) {
    let (memory, options) = (runtime.query_memory(), &mut config.options_mut().execution);
    options.target_partitions = (memory / BYTES_PER_PARTITION).clamp(1, options.target_partitions);
    let rows = (memory / options.target_partitions / BYTES_PER_BATCH_ROW).clamp(MIN_BATCH_ROWS, BATCH_ROWS);
    options.batch_size = ConfigNonZeroUsize::try_new(rows).expect("it has a least size");
    config.set_extension(Arc::new(Frugal));
}

pub fn session(mut state: SessionState, runtime: &Runtime) -> SessionState {
    configure(state.config_mut(), runtime);
    let mut rules = state.physical_optimizers().to_vec();
    let ordered = rules.iter().position(|rule| rule.name() == "order_joins").expect("every session has this rule");
    rules.insert(ordered + 1, Arc::new(MergeJoins));
    let checked = rules.iter().position(|rule| rule.name() == "SanityCheckPlan").expect("every session has this rule");
    rules.insert(checked, Arc::new(SortForLimits));
    SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build()
}

pub fn is_on(config: &SessionConfig) -> bool {
    config.get_extension::<Frugal>().is_some()
}

/// For one query.
pub fn runtime(is_frugal: bool, runtime: &Runtime) -> Arc<RuntimeEnv> {
    if is_frugal { runtime.spilling_at(SPILLING_PERCENT) } else { runtime.for_query() }
}
