//! Merges a scan's partial states on one thread where they are few. Spreading them over every core costs more than that.
//!
//! ```text
//! AggregateExec: mode=FinalPartitioned, gby=[k]       AggregateExec: mode=Final, gby=[k]
//!   PageScan: aggregates=[k, sum(x)[sum]]       ->      PageScan: aggregates=[k, sum(x)[sum]]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

use crate::scan::ScanExec;

/// One thread merges this many rows in a few milliseconds.
const FEW_ROWS: u64 = 1 << 16;

/// Must run after aggregates are pushed down, and before the engine adds repartitioning.
#[derive(Debug)]
pub struct MergeFewGroups;

impl PhysicalOptimizerRule for MergeFewGroups {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewrite = |node: Arc<dyn ExecutionPlan>| {
            let Some(merge) = node.downcast_ref::<AggregateExec>().filter(|merge| has_few_rows(merge)) else {
                return Ok(Transformed::no(node));
            };
            let alone = AggregateExec::try_new(
                AggregateMode::Final,
                merge.group_expr().clone(),
                merge.aggr_expr().to_vec(),
                merge.filter_expr().to_vec(),
                merge.input().clone(),
                merge.input_schema(),
            )?;
            Ok(Transformed::yes(Arc::new(alone.with_limit_options(merge.limit_options())) as _))
        };
        plan.transform_down(rewrite).data()
    }

    fn name(&self) -> &str {
        "merge_few_groups_on_one_thread"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn has_few_rows(merge: &AggregateExec) -> bool {
    let scan = merge.input().downcast_ref::<ScanExec>().filter(|_| *merge.mode() == AggregateMode::FinalPartitioned);
    scan.and_then(ScanExec::likely_groups).is_some_and(|rows| rows <= FEW_ROWS)
}
