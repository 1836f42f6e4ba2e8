//! Lets every partition take a scan's batches itself, where one thread would have dealt out, split or sorted all of them.
//!
//! ```text
//! RepartitionExec: RoundRobinBatch(16)    ->    PageScan: partitions=16
//!   PageScan
//!
//! RepartitionExec: Hash([k], 16)          ->    RepartitionExec: Hash([k], 16)
//!   PageScan                                      PageScan: partitions=16
//!
//! SortExec                                ->    SortPreservingMergeExec
//!   PageScan                                      SortExec: preserve_partitioning=[true]
//!                                                   PageScan: partitions=16
//! ```
//!
//! Any other scan keeps its one partition, and so the order of its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;

use crate::datafusion::tap::Plan;
use crate::datafusion::ties::must_break_ties_alike;
use crate::scan::{ScanExec, estimate};

/// One thread gets through this many rows in about the time that others take to start.
const FEW_ROWS: u64 = 1 << 16;

/// Must run after the engine has added repartitioning, and before it makes leaves yield.
#[derive(Debug)]
pub struct SpreadScans;

impl PhysicalOptimizerRule for SpreadScans {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if must_break_ties_alike(&plan) {
            return Ok(plan);
        }
        let rewrite = |node: Plan| match node.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning) {
            Some(&Partitioning::RoundRobinBatch(partitions)) if partitions_of(node.children()[0]) == 1 => {
                let input = spread(node.children()[0].clone(), partitions, |_| true)?;
                Ok(if partitions_of(&input.data) == partitions { input } else { Transformed::no(node) })
            }
            Some(&Partitioning::Hash(_, partitions)) => {
                node.map_children(|input| spread(input, partitions, may_be_large))
            }
            _ => sort_in_parts(node, options.execution.target_partitions),
        };
        plan.transform_up(rewrite).data()
    }

    fn name(&self) -> &str {
        "spread_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn partitions_of(node: &Plan) -> usize {
    node.properties().partitioning.partition_count()
}

fn may_be_large(scan: &ScanExec) -> bool {
    scan.plan.candidate_rows() >= FEW_ROWS
}

fn is_likely_large(scan: &ScanExec) -> bool {
    may_be_large(scan) && scan.planner().is_some_and(|planner| estimate::rows(planner, &scan.plan) >= FEW_ROWS as f64)
}

fn spread(node: Plan, partitions: usize, is_large: fn(&ScanExec) -> bool) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<ScanExec>() {
        Some(scan) if scan.partitions() == 1 && partitions > 1 && is_large(scan) => {
            Ok(Transformed::yes(scan.with_partitions(partitions)))
        }
        None if node.is::<ProjectionExec>() || node.is::<UnionExec>() => {
            node.map_children(|input| spread(input, partitions, is_large))
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// A sort with a limit stays whole, since its filter soon keeps most rows from leaving the workers.
fn sort_in_parts(node: Plan, partitions: usize) -> Result<Transformed<Plan>> {
    let is_whole = |sort: &&SortExec| sort.fetch().is_none() && partitions_of(sort.input()) == 1;
    let Some(sort) = node.downcast_ref::<SortExec>().filter(is_whole) else { return Ok(Transformed::no(node)) };
    let input = spread(sort.input().clone(), partitions, is_likely_large)?;
    if !input.transformed {
        return Ok(Transformed::no(node));
    }
    let parts = SortExec::new(sort.expr().clone(), input.data).with_preserve_partitioning(true);
    Ok(Transformed::yes(Arc::new(SortPreservingMergeExec::new(sort.expr().clone(), Arc::new(parts)))))
}
