//! Makes two conversions fail where the engine's give the nearest value that fits: a double that becomes an infinite
//! `REAL`, and seconds that `to_timestamp` turns into its last nanosecond.
//!
//! ```text
//! Projection: CAST(x AS Float32), to_timestamp(x)
//! Projection: CAST(fits_real(x) AS Float32), to_timestamp(fits_timestamp(x))
//! ```

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};

use crate::datafusion::functions::fits::{FITS_REAL, FITS_TIMESTAMP};
use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "check_saturation", wanted: may_saturate, change: check };

fn may_saturate(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast(cast) if *cast.field.data_type() == DataType::Float32)
        || matches!(expr, Expr::ScalarFunction(call) if call.name() == "to_timestamp")
}

fn check(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let wanted = may_saturate(&expr);
    let (operand, guard, risky): (&mut Expr, _, fn(&DataType) -> bool) = match &mut expr {
        Expr::Cast(Cast { expr, .. }) if wanted => (expr, &FITS_REAL, |own| *own == DataType::Float64),
        Expr::ScalarFunction(call) if wanted && call.args.len() == 1 => {
            (&mut call.args[0], &FITS_TIMESTAMP, |own| own.is_floating() || own.is_decimal())
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let risky = risky(&operand.get_type(schema)?);
    if risky {
        *operand = guard.call(vec![std::mem::take(operand)]);
    }
    Ok(Transformed::new_transformed(expr, risky))
}
