//! Lets every partition take a scan's batches itself, where one thread would have dealt out or split all of them.
//!
//! ```text
//! RepartitionExec: RoundRobinBatch(16)    ->    PageScan: partitions=16
//!   PageScan
//!
//! RepartitionExec: Hash([k], 16)          ->    RepartitionExec: Hash([k], 16)
//!   PageScan                                      PageScan: partitions=16
//! ```
//!
//! Any other scan keeps its one partition, and so the order of its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use crate::scan::ScanExec;

type Plan = Arc<dyn ExecutionPlan>;

/// One thread splits this many rows in about the time that others take to start.
const FEW_ROWS: u64 = 1 << 16;

/// Must run after the engine has added repartitioning, and before it makes leaves yield.
#[derive(Debug)]
pub struct SpreadScans;

impl PhysicalOptimizerRule for SpreadScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let rewrite = |node: Plan| match node.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning) {
            Some(&Partitioning::RoundRobinBatch(partitions)) => {
                let input = spread(node.children()[0].clone(), partitions, 0)?;
                Ok(if input.transformed { input } else { Transformed::no(node) })
            }
            Some(&Partitioning::Hash(_, partitions)) => node.map_children(|input| spread(input, partitions, FEW_ROWS)),
            _ => Ok(Transformed::no(node)),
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

fn spread(node: Plan, partitions: usize, least_rows: u64) -> Result<Transformed<Plan>> {
    match node.downcast_ref::<ScanExec>() {
        Some(scan) if scan.partitions() == 1 && scan.plan.candidate_rows() >= least_rows => {
            Ok(Transformed::yes(scan.with_partitions(partitions)))
        }
        None if node.is::<ProjectionExec>() => node.map_children(|input| spread(input, partitions, least_rows)),
        _ => Ok(Transformed::no(node)),
    }
}
