//! Makes two conversions fail where the engine's give the nearest value that fits: a double that becomes an infinite
//! `REAL`, and seconds that `to_timestamp` turns into its last nanosecond.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs};

use crate::datafusion::functions::strict::{Function, of_type};
use crate::datafusion::functions::times::strict_cast;
use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite = Rewrite { name: "check_saturation", wanted: may_saturate, change: check };
pub static FUNCTIONS: [&Function; 2] = [&FITS_REAL, &FITS_TIMESTAMP];

static FITS_REAL: Function = Function {
    name: "fits_real",
    arguments: 1,
    operator: None,
    returns: |call| of_type(call.arg_fields[0].data_type().clone()),
    run: |call| unless(call, "REAL", |value| value.is_finite() && (value as f32).is_infinite()),
};

static FITS_TIMESTAMP: Function = Function {
    name: "fits_timestamp",
    run: |call| {
        unless(call, "the years 1677 to 2262 of to_timestamp", |seconds| {
            seconds.is_nan() || seconds.abs() * 1e9 >= i64::MAX as f64
        })
    },
    ..FITS_REAL
};

/// The argument as it is.
fn unless(mut call: ScalarFunctionArgs, target: &str, unfit: fn(f64) -> bool) -> Result<ColumnarValue> {
    let doubles = strict_cast(&call.args[0].to_array(1)?, &DataType::Float64)?;
    match doubles.as_primitive::<Float64Type>().iter().flatten().find(|&value| unfit(value)) {
        Some(value) => exec_err!("overflow: {value:e} does not fit in {target}"),
        None => Ok(call.args.remove(0)),
    }
}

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
