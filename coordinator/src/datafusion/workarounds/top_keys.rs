//! DataFusion leaves a key out of a sort if each partition has one value of it. Yet the partitions of a sort with a limit
//! share one threshold, so the best rows of one drop those of another, which only the missing key would have put first.
//!
//! ```text
//! SELECT c, v + 1 FROM (SELECT 2 c, 1 v UNION ALL SELECT 1 c, 7 v) ORDER BY c, 2 LIMIT 1
//!   DataFusion: 2, 2, if that partition ends first
//!   right:      1, 8
//! ```
//!
//! Such a sort gets the keys of the merge above it, or else loses its limit, which an operator above repeats.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use crate::datafusion::tap::Plan;
use crate::datafusion::ties::has_constants_of_partitions;

/// Must run after limits have moved into sorts, and before thresholds move into scans.
#[derive(Debug)]
pub struct KeepTopKeys;

impl PhysicalOptimizerRule for KeepTopKeys {
    fn name(&self) -> &str {
        "keep_top_keys"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(mend_inputs)?.data)
    }
}

fn mend_inputs(node: Plan) -> Result<Transformed<Plan>> {
    let merged = node.downcast_ref::<SortPreservingMergeExec>().map(|merge| merge.expr().clone());
    node.map_children(|input| {
        let lacks_keys = |sort: &&SortExec| sort.fetch().is_some() && has_constants_of_partitions(sort.input());
        let Some(sort) = input.downcast_ref::<SortExec>().filter(lacks_keys) else { return Ok(Transformed::no(input)) };
        let (keys, limit) = merged.clone().map_or_else(|| (sort.expr().clone(), None), |keys| (keys, sort.fetch()));
        let sort = SortExec::new(keys, sort.input().clone()).with_preserve_partitioning(true).with_fetch(limit);
        Ok(Transformed::yes(Arc::new(sort)))
    })
}
