//! The scan: one leaf operator, from pruning to the last commit marker.

mod aggregate_rule;
mod assign;
mod dynamic;
mod exec;
mod feed;
mod field_rule;
pub mod footprint;
mod plan;
pub mod schedule;
pub mod translate;

pub use aggregate_rule::PushDownAggregates;
pub use assign::Assignment;
pub use exec::ScanExec;
pub use field_rule::PushDownFields;
pub use plan::{Planner, ScanPlan};
