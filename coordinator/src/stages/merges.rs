//! Has each task merge its own sorted partitions, before they cross the network to the merge of all.
//!
//! The workers so share the merging, and the last merge holds the buffers of one stream for each task.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_distributed::{NetworkBoundary, NetworkCoalesceExec, Stage};

type Plan = Arc<dyn ExecutionPlan>;

pub fn merge_in_tasks(plan: Plan) -> Result<Plan> {
    let rewrite = |node: Plan| match node.downcast_ref::<SortPreservingMergeExec>().cloned() {
        Some(merge) => node.map_children(|input| merged_before(input, &merge)),
        None => Ok(Transformed::no(node)),
    };
    plan.transform_up(rewrite).data()
}

fn merged_before(input: Plan, merge: &SortPreservingMergeExec) -> Result<Transformed<Plan>> {
    match input.downcast_ref().map(NetworkCoalesceExec::input_stage).cloned() {
        Some(Stage::Local(mut stage)) if stage.plan.output_partitioning().partition_count() > 1 => {
            stage.plan =
                Arc::new(SortPreservingMergeExec::new(merge.expr().clone(), stage.plan).with_fetch(merge.fetch()));
            let edge = NetworkCoalesceExec::try_new(stage.plan.clone(), stage.tasks, 1)?;
            Ok(Transformed::yes(edge.with_input_stage(Stage::Local(stage))?))
        }
        _ => Ok(Transformed::no(input)),
    }
}
