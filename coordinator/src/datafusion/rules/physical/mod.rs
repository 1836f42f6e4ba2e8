//! TODO

pub mod push_down_aggregates;
pub mod push_down_fields;
pub mod yield_above_joins;
