//! Puts joins in the order that yields the fewest rows, each with its smaller input on the left, which is built.
//!
//! ```text
//! HashJoinExec: mode=Auto                     HashJoinExec: mode=CollectLeft
//!   HashJoinExec: mode=Auto                     HashJoinExec: mode=CollectLeft
//!     PageScan: sales                   ->        PageScan: regions, filter=name = 'north'
//!     PageScan: shops                             PageScan: shops
//!   PageScan: regions, filter=...               PageScan: sales
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::DistributedConfig;

use crate::datafusion::joins;

/// Must run before the engine adds repartitioning. It takes the place of the engine's own choice of sides.
#[derive(Debug)]
pub struct OrderJoins;

impl PhysicalOptimizerRule for OrderJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        // In stages, every task would build the whole of a shared side, and hold it.
        let tasks = options.extensions.get().map_or(1, |stages: &DistributedConfig| stages.max_tasks_per_stage.max(1));
        match plan.exists(|node| Ok(node.name().contains("Join")))? {
            true => joins::reorder(plan, options.execution.target_partitions * tasks),
            false => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "order_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
