//! Has a sort for many first rows sort them all, since the heap that it would keep them in cannot spill. It is only for a query
//! that has run out of memory.
//!
//! ```text
//! SortExec: TopK(fetch=90000)        LocalLimitExec: fetch=90000
//!   PageScan: sales             ->     SortExec
//!                                        PageScan: sales
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::datafusion::tap::Plan;

/// Must run after the engine has pushed limits down.
#[derive(Debug)]
pub struct SortForLimits;

impl PhysicalOptimizerRule for SortForLimits {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let rewrite = |node: Plan| {
            let found = node.downcast_ref::<SortExec>().and_then(|sort| Some((sort, sort.fetch()?)));
            let Some((sort, rows)) = found.filter(|(_, rows)| *rows > options.execution.batch_size.get()) else {
                return Ok(Transformed::no(node));
            };
            let whole = SortExec::new(sort.expr().clone(), sort.input().clone());
            let whole = Arc::new(whole.with_preserve_partitioning(sort.preserve_partitioning()));
            Ok(Transformed::yes(Arc::new(LocalLimitExec::new(whole, rows)) as Plan))
        };
        plan.transform_up(rewrite).data()
    }

    fn name(&self) -> &str {
        "sort_for_limits"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
