//! Keeps the groups under a large `LIMIT` as any others are, in a table that grows and is counted. The limit stays above.
//!
//! ```text
//! SortExec: TopK(fetch=5000000)                 SortExec: TopK(fetch=5000000)
//!   AggregateExec: gby=[k], lim=[5000000]   ->    AggregateExec: gby=[k]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

type Plan = Arc<dyn ExecutionPlan>;

/// The engine makes room for as many as it is told to, before it has seen a row.
const MAX_TOP_GROUPS: usize = 100_000;

#[derive(Debug)]
pub struct PlainGroups;

impl PhysicalOptimizerRule for PlainGroups {
    fn name(&self) -> &str {
        "plain_groups"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let unlimit = |node: Plan| match node.downcast_ref::<AggregateExec>() {
            Some(groups) if groups.limit_options().is_some_and(|top| top.limit() > MAX_TOP_GROUPS) => {
                Ok(Transformed::yes(Arc::new(groups.with_new_limit_options(None)) as Plan))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(unlimit).data()
    }
}
