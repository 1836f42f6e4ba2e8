//! The scan: one leaf operator, from pruning to the last commit marker.

mod assign;
mod dynamic;
mod exec;
pub mod fetch;
mod plan;
pub mod progress;
pub mod schedule;
pub mod translate;

pub use assign::Assignment;
pub use exec::ScanExec;
pub use plan::{Planner, ScanPlan};

pub use crate::datafusion::rules::physical::push_down_aggregates::PushDownAggregates;
pub use crate::datafusion::rules::physical::push_down_fields::PushDownFields;
