//! Hands the largest subtrees that a GPU can run to their worker. They stay in the plan, in case the worker declines.
//!
//! ```text
//! WindowAggExec                     OnCpu: WindowAggExec has no GPU operator
//!   AggregateExec                     WindowAggExec
//!     HashJoinExec          ->          OnGpu
//!       PageScan                          AggregateExec
//!       PageScan                            HashJoinExec ...
//! ```

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::datafusion::fragment::{Site, place_fragments};
use crate::datafusion::tap::Plan;

/// Must run last, since it changes no operator that it covers.
#[derive(Debug)]
pub struct PlaceFragments;

impl PhysicalOptimizerRule for PlaceFragments {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        place_fragments(plan, Site::Coordinator)
    }

    fn name(&self) -> &str {
        "place_fragments"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
