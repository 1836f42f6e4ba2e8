//! Functions that give their argument back, or fail if the conversion around them has no room for it.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::strict::{Function, of_type};
use super::times::strict_cast;

pub static FUNCTIONS: [&Function; 2] = [&FITS_REAL, &FITS_TIMESTAMP];

pub static FITS_REAL: Function = Function {
    name: "fits_real",
    arguments: 1,
    operator: None,
    returns: |call| of_type(call.arg_fields[0].data_type().clone()),
    run: |call| unless(call, "REAL", |value| value.is_finite() && (value as f32).is_infinite()),
};

pub static FITS_TIMESTAMP: Function = Function {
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
