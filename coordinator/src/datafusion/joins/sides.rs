//! Makes the smaller input of a join its left one, which the engine builds, and decides whether all partitions share it.

use datafusion::common::Result;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};

use super::Plan;

/// One thread builds a hash table of this many rows in some ten milliseconds.
const FEW_ROWS: f64 = 250_000.0;

/// Takes the likely rows of both inputs and of the result. Any operator but a join stays as it is.
pub fn choose(node: Plan, [left, right]: [f64; 2], result: f64, partitions: usize) -> Result<Plan> {
    let swaps = right < left;
    if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        let swaps = swaps && join.join_type.supports_swap();
        let (build, probe) = if swaps { (right, left) } else { (left, right) };
        // One thread builds a shared table while the others wait. In return, the rows that the build side's keys leave of
        // the other need not be repartitioned.
        let is_shared = partitions == 1 || build <= FEW_ROWS || build * partitions as f64 <= probe.min(result);
        let mode = if is_shared { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
        return if swaps { join.swap_inputs(mode) } else { join.builder().with_partition_mode(mode).build_exec() };
    }
    match (node.downcast_ref::<NestedLoopJoinExec>(), node.downcast_ref::<CrossJoinExec>()) {
        (Some(join), _) if swaps && join.join_type().supports_swap() => join.swap_inputs(),
        (_, Some(join)) if swaps => join.swap_inputs(),
        _ => Ok(node),
    }
}
