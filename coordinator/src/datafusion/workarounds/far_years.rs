//! DataFusion's `date_trunc` and `date_bin` compute in nanoseconds. So they fail or give null outside the years 1677 to
//! 2262, though a timestamp in a coarser unit holds such times.
//!
//! ```text
//! until is 9999-12-31 01:00, in microseconds
//! SELECT date_bin(INTERVAL '1 day', until)
//!   DataFusion: NULL
//!   right:      9999-12-31 00:00
//! ```
//!
//! The calendar repeats every 400 years, and bins repeat with their stride. So here a far time moves by whole periods
//! into the years that DataFusion handles, and its result moves back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::datetime::{date_bin, date_trunc};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};

use crate::datafusion::delegate::delegate;
use crate::datafusion::functions::strict::map_array;
use crate::datafusion::functions::times::strict_cast;
use crate::datafusion::values::constant::{DAY, interval_nanoseconds, nanoseconds_in};

const CYCLE_MONTHS: i32 = 400 * 12;
const CYCLE: i128 = 146_097 * DAY;
/// Times within 270 years of 1970 stay where they are.
const NEAR: i128 = 270 * 365 * DAY;

pub fn register(mut state: SessionState) -> Result<SessionState> {
    for own in [date_trunc(), date_bin()] {
        state.register_udf(Arc::new(AnyYear(own).into()))?;
    }
    Ok(state)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AnyYear(Arc<ScalarUDF>);

/// In nanoseconds, from the function's first argument.
fn period(first: &ColumnarValue, step: i128) -> Option<i128> {
    match first {
        ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(stride))) => match stride.months {
            0 => {
                let length = interval_nanoseconds(*stride).abs();
                Some(if length % step == 0 { length } else { length * step })
                    .filter(|period| (1..=CYCLE).contains(period))
            }
            months => (CYCLE_MONTHS % months == 0).then_some(CYCLE),
        },
        _ => (!matches!(first.data_type(), DataType::Interval(_))).then_some(CYCLE),
    }
}

impl AnyYear {
    fn of_far(&self, call: &ScalarFunctionArgs, times: &ArrayRef, ticks: &Int64Array, step: i128) -> Result<ArrayRef> {
        let Some(period) = period(&call.args[0], step).map(|period| (period / step) as i64) else {
            return exec_err!("overflow: with this stride, {} takes only the years 1700 to 2239", self.name());
        };
        // The remainder is taken around 1970, so that it is near on either side.
        let moved = |at: i64| match (i128::from(at) * step).abs() > NEAR {
            true => (at.rem_euclid(period) + period / 2) % period - period / 2,
            false => at,
        };
        let near: Int64Array = ticks.unary(moved);
        let mut inner = call.clone();
        inner.args[1] = ColumnarValue::Array(strict_cast(&near, times.data_type())?);
        let results = strict_cast(&self.0.invoke_with_args(inner)?.into_array(near.len())?, &DataType::Int64)?;
        strict_cast(&numeric::add(ticks, &numeric::sub(&results, &near)?)?, times.data_type())
    }
}

impl ScalarUDFImpl for AnyYear {
    delegate!(0: name, aliases, signature, return_type, return_field_from_args, output_ordering);

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(DataType::Timestamp(unit, _)) = call.args.get(1).map(ColumnarValue::data_type) else {
            return self.0.invoke_with_args(call);
        };
        let (step, times) = (nanoseconds_in(unit), call.args[1].to_array(1)?);
        let ticks = strict_cast(&times, &DataType::Int64)?;
        let (ticks, most) = (ticks.as_primitive::<Int64Type>(), (NEAR / step) as u64);
        if step == 1 || ticks.values().iter().all(|at| at.unsigned_abs() <= most) {
            return self.0.invoke_with_args(call);
        }
        map_array(&call.args[1], |times| self.of_far(&call, times, ticks, step))
    }
}
