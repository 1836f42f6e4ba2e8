//! Hands the largest subtrees that a GPU can run to their worker. They stay in the plan, in case the worker declines.
//!
//! ```text
//! WindowAggExec                     OnCpu: WindowAggExec has no GPU operator
//!   AggregateExec                     WindowAggExec
//!     HashJoinExec          ->          OnGpu
//!       PageScan                          AggregateExec
//!       PageScan                            HashJoinExec ...
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use crate::datafusion::fragment::{Arrival, OnCpu, OnGpu, Translation, Unfit, is_taken};
use crate::datafusion::tap::{Plan, over};
use crate::scan::ScanExec;

/// Must run last, since it changes no operator that it covers.
#[derive(Debug)]
pub struct PlaceFragments;

impl PhysicalOptimizerRule for PlaceFragments {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_heavy =
            |node: &Plan| node.is::<AggregateExec>() || node.is::<SortExec>() || node.name().contains("Join");
        let mut scans = Vec::new();
        plan.apply(|node| {
            scans.extend(node.is::<ScanExec>().then(|| node.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        match is_taken(&scans) && plan.exists(|node| Ok(is_heavy(node)))? {
            true => place(plan, Above { has_parent: false, is_limited: false }),
            false => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "place_fragments"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
struct Above {
    has_parent: bool,
    /// Whether a limit may want only the first rows, which the engine would give without reading the rest.
    is_limited: bool,
}

#[recursive::recursive]
fn place(node: Plan, above: Above) -> Result<Plan> {
    // Its inputs run many times.
    if node.is::<RecursiveQueryExec>() {
        return Ok(node);
    }
    let reason = match (!node.is::<RepartitionExec>()).then(|| Translation::plan(&node)) {
        Some(Ok(found)) if !found.is_worthwhile || !is_taken(&found.scans) => match found.inputs.is_empty() {
            true => return Ok(node),
            false => None,
        },
        Some(Ok(found)) if can_stand_for(&node, found.arrival, above) => return on_gpu(node, &found, above),
        Some(Err(Unfit::Because(reason))) => Some(reason),
        _ => None,
    };
    let node = place_below(node, above.is_limited)?;
    Ok(reason.into_iter().fold(node, OnCpu::over))
}

fn place_below(node: Plan, is_limited: bool) -> Result<Plan> {
    let waits_for_all = node.is::<SortExec>()
        || node.downcast_ref::<AggregateExec>().is_some_and(|own| own.limit_options().is_none())
        || node.children().iter().all(|input| input.pipeline_behavior() != EmissionType::Final)
            && node.pipeline_behavior() == EmissionType::Final;
    let below = Above { has_parent: true, is_limited: !waits_for_all && (is_limited || node.fetch().is_some()) };
    let inputs = node.children().into_iter().map(|input| place(input.clone(), below)).collect::<Result<Vec<_>>>()?;
    let is_same = inputs.iter().zip(node.children()).all(|(new, old)| Arc::ptr_eq(new, old));
    if is_same { Ok(node) } else { over(node, inputs) }
}

fn can_stand_for(node: &Plan, arrival: Arrival, above: Above) -> bool {
    match arrival {
        Arrival::Sorted => node.output_partitioning().partition_count() == 1,
        Arrival::Reordered => false,
        Arrival::Streams if above.is_limited => false,
        Arrival::Streams | Arrival::Waits => node.output_ordering().is_none(),
    }
}

fn on_gpu(node: Plan, found: &Translation, above: Above) -> Result<Plan> {
    let mark = |own: Plan| {
        let Some((_, reason)) = found.inputs.iter().find(|(input, _)| Arc::ptr_eq(input, &own)) else {
            return Ok(Transformed::no(own));
        };
        Ok(Transformed::new(OnCpu::over(place_below(own, false)?, reason.clone()), true, TreeNodeRecursion::Jump))
    };
    let partitioning = node.output_partitioning().clone();
    let fragment = OnGpu::over(if found.inputs.is_empty() { node } else { node.transform_down(mark).data()? });
    let partitioning = match partitioning {
        _ if !above.has_parent || partitioning.partition_count() == 1 => return Ok(fragment),
        Partitioning::Hash(ref keys, _) if !keys.iter().any(|key| key.is::<UnKnownColumn>()) => partitioning,
        other => Partitioning::RoundRobinBatch(other.partition_count()),
    };
    Ok(Arc::new(RepartitionExec::try_new(fragment, partitioning)?))
}
