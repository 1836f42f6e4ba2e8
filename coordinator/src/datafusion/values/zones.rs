//! Reads a time without a zone as UTC wherever it meets one with a zone.
//!
//! The engine casts it to the other's zone, which reads it as a clock there: the answer would depend on the zone that a
//! file's writer noted, and fail on the hours that this clock skips or repeats. So such a cast goes by way of UTC.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use pagescan_format::types::{leaf_types, map_leaves};

use crate::datafusion::functions::times::UTC;
use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "casts_by_way_of_utc", wanted: gives_zone, change: by_way_of_utc };

pub fn in_utc(data_type: &DataType) -> DataType {
    map_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(UTC.into())),
        other => other.clone(),
    })
}

fn is_local(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(zone)) if ![UTC, "Etc/UTC", "+00:00"].contains(&&**zone))
}

/// Whether the cast reads a clock in a zone other than UTC.
pub fn shifts(from: &DataType, to: &DataType) -> bool {
    let is_clock =
        matches!(from, DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64) || from.is_string();
    is_clock && is_local(to)
}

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
