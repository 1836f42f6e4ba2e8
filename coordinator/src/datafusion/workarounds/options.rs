//! Faults that one of DataFusion's own options avoids.
//!
//! The dynamic filter that `min` and `max` offer a scan leaves out an aggregate of an expression, and one that has met
//! only nulls so far. The scan then drops rows that those aggregates need.
//!
//! ```text
//! t.a is 1 and, in a later batch, 2
//! SELECT min(a), max(a + 1) FROM t
//!   DataFusion: 1, 2
//!   right:      1, 3
//! ```
//!
//! The logical and the physical plan disagree on whether `x IS TRUE` can be null, and an aggregate checks that they
//! agree.
//!
//! ```text
//! SELECT DISTINCT (x = 1) IS TRUE FROM t
//!   DataFusion: "Physical input schema should be the same as ..."
//!   right:      true, false
//! ```
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/24816> (the filter)
//! - <https://github.com/apache/datafusion/issues/24096> (`IS TRUE`)

use datafusion::common::config::ConfigOptions;

pub fn configure(options: &mut ConfigOptions) {
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.execution.skip_physical_aggregate_schema_check = true;
    // This one is part of `subquery_order.rs`, which drops only the sorts that nothing depends on.
    options.sql_parser.enable_subquery_sort_elimination = false;
}
