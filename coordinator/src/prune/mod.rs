//! Pruning: pure functions from metadata and a filter to the rows that may match. What is absent or cannot
//! be trusted prunes nothing.

pub mod pages;
mod predicate;
pub mod row_groups;
mod zone;

pub use predicate::Predicate;
