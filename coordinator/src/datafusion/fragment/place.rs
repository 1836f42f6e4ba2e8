//! Finds the largest subtrees of a plan that a GPU can run.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use pagescan_protocol::work::Output;

use super::expressions::Unfit;
use super::in_stage::in_stage;
use super::on_cpu::OnCpu;
use super::on_gpu::OnGpu;
use super::scans::Scans;
use super::translate::{Arrival, Translation};
use crate::datafusion::tap::{Plan, over};
use crate::datafusion::ties::{has_constants_of_partitions, must_break_ties_alike};
use crate::scan::ScanExec;

/// Where a plan runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Site {
    Coordinator,
    /// On a worker, which must not change the plan's shape.
    Stage,
}

#[derive(Clone, Copy)]
struct Above {
    site: Site,
    has_parent: bool,
    /// Whether a limit may want only the first rows, which the engine would give without reading the rest.
    is_limited: bool,
}

pub fn place_fragments(plan: Plan, site: Site) -> Result<Plan> {
    let (mut scans, mut has_work) = (Vec::new(), false);
    plan.apply(|node| {
        let scan = node.downcast_ref::<ScanExec>();
        scans.extend(scan.map(|_| node.clone()));
        has_work |= node.is::<AggregateExec>() || node.is::<SortExec>() || node.name().contains("Join");
        has_work |= scan.is_some_and(|scan| matches!(scan.plan.spec.output, Output::Aggregates(_)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    match has_work && Scans::taken(&scans).is_some() && !must_break_ties_alike(&plan) {
        true => place(plan, Above { site, has_parent: false, is_limited: false }),
        false => Ok(plan),
    }
}

/// Whether one fragment can stand for the whole of this part of a plan, whatever that would gain.
pub fn is_one_fragment(plan: &Plan, is_limited: bool) -> bool {
    let above = Above { site: Site::Coordinator, has_parent: false, is_limited };
    !must_break_ties_alike(plan)
        && Translation::plan(plan)
            .is_ok_and(|found| found.inputs.is_empty() && can_stand_for(plan, found.arrival, above))
}

#[recursive::recursive]
fn place(node: Plan, above: Above) -> Result<Plan> {
    // Its inputs run many times.
    if node.is::<RecursiveQueryExec>() {
        return Ok(node);
    }
    let reason = match (!node.is::<RepartitionExec>()).then(|| Translation::plan(&node)) {
        Some(Ok(found)) if !found.is_worthwhile || Scans::taken(&found.scans).is_none() => {
            if found.inputs.is_empty() {
                return Ok(node);
            }
            None
        }
        Some(Ok(found)) if can_stand_for(&node, found.arrival, above) => return cover(node, &found, above),
        Some(Err(Unfit::Because(reason))) => Some(reason),
        _ => None,
    };
    Ok(marked(place_below(node, above)?, reason, above.site))
}

fn marked(node: Plan, reason: Option<String>, site: Site) -> Plan {
    reason.filter(|_| site == Site::Coordinator).into_iter().fold(node, OnCpu::over)
}

fn place_below(node: Plan, above: Above) -> Result<Plan> {
    let waits_for_all = node.is::<SortExec>()
        || node.downcast_ref::<AggregateExec>().is_some_and(|own| own.limit_options().is_none())
        || node.children().iter().all(|input| input.pipeline_behavior() != EmissionType::Final)
            && node.pipeline_behavior() == EmissionType::Final;
    let is_limited = !waits_for_all && (above.is_limited || node.fetch().is_some());
    let below = Above { has_parent: true, is_limited, ..above };
    let inputs = node.children().into_iter().map(|input| place(input.clone(), below)).collect::<Result<Vec<_>>>()?;
    let is_same = inputs.iter().zip(node.children()).all(|(new, old)| Arc::ptr_eq(new, old));
    if is_same { Ok(node) } else { over(node, inputs) }
}

fn can_stand_for(node: &Plan, arrival: Arrival, above: Above) -> bool {
    let partitioning = node.output_partitioning();
    match (arrival, above.site) {
        (_, Site::Stage) if matches!(partitioning, Partitioning::Hash(..)) => false,
        _ if has_constants_of_partitions(node) => false,
        (Arrival::Sorted, site) => site == Site::Stage || partitioning.partition_count() == 1,
        (Arrival::Reordered, _) => false,
        (Arrival::Streams, _) if above.is_limited => false,
        (Arrival::Streams | Arrival::Waits, _) => node.output_ordering().is_none(),
    }
}

fn cover(node: Plan, found: &Translation, above: Above) -> Result<Plan> {
    let mark = |own: Plan| {
        let Some((_, reason)) = found.inputs.iter().find(|(input, _)| Arc::ptr_eq(input, &own)) else {
            return Ok(Transformed::no(own));
        };
        let input = place_below(own, Above { is_limited: false, ..above })?;
        Ok(Transformed::new(marked(input, Some(reason.clone()), above.site), true, TreeNodeRecursion::Jump))
    };
    let partitioning = node.output_partitioning().clone();
    let node = if found.inputs.is_empty() { node } else { node.transform_down(mark).data()? };
    let partitioning = match partitioning {
        _ if above.site == Site::Stage => return Ok(in_stage(node)),
        _ if !above.has_parent || partitioning.partition_count() == 1 => return Ok(OnGpu::over(node)),
        Partitioning::Hash(ref keys, _) if !keys.iter().any(|key| key.is::<UnKnownColumn>()) => partitioning,
        other => Partitioning::RoundRobinBatch(other.partition_count()),
    };
    Ok(Arc::new(RepartitionExec::try_new(OnGpu::over(node), partitioning)?))
}
