//! Rules over the physical plan. A rule that hands work to the workers, and so to their GPUs, belongs here: it matches
//! operators above a `ScanExec`, has `scan::translate` express them, and puts a scan that does their work in their
//! place. [`push_down_aggregates`] is the model for one that would hand over a join.

pub mod merge_few_groups;
pub mod order_joins;
pub mod pass_join_keys;
pub mod plain_groups;
pub mod push_down_aggregates;
pub mod push_down_fields;
pub mod spread_scans;
pub mod yield_above_joins;
