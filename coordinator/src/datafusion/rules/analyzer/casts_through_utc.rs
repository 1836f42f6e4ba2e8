//! Reads a time without a zone as UTC wherever it meets one with a zone.
//!
//! ```text
//! Filter: in_berlin < CAST(naive AS Timestamp(µs, "Europe/Berlin"))
//! Filter: in_berlin < CAST(CAST(naive AS Timestamp(µs, "UTC")) AS Timestamp(µs, "Europe/Berlin"))
//! ```
//!
//! The engine's one cast reads it as a clock in that zone: the answer would depend on the zone that a file's writer
//! noted, and fail on the hours that this clock skips or repeats.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use pagescan_format::types::leaf_types;

use crate::datafusion::rules::rewrite::Rewrite;
use crate::datafusion::values::zones::{in_utc, is_local, shifts};

pub const RULE: Rewrite = Rewrite { name: "casts_by_way_of_utc", wanted: gives_zone, change: by_way_of_utc };

fn gives_zone(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast(cast) if leaf_types(cast.field.data_type()).into_iter().any(is_local))
}

fn by_way_of_utc(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if gives_zone(&expr)
        && let Expr::Cast(outer) = &mut expr
        && let (from, to) = (outer.expr.get_type(schema)?, outer.field.data_type())
        && leaf_types(&from).into_iter().zip(leaf_types(to)).any(|(from, to)| shifts(from, to))
    {
        *outer.expr = cast(std::mem::take(&mut *outer.expr), in_utc(to));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
