//! Functions of times that the engine lacks, or answers in the wrong zone or unit.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err, plan_err};
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use super::strict::{Function, map_array, of_type};
use crate::datafusion::values::constant::{Scale, interval_nanoseconds};
use crate::datafusion::values::zones::UTC;

pub static FUNCTIONS: [&Function; 3] = [&TIMEZONE, &NANOSECONDS, &WHOLE_MICROSECONDS];
const COUNT: DataType = DataType::Decimal128(38, 0);

pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// `time AT TIME ZONE zone`, as in PostgreSQL: an instant becomes the clock there, and a clock there becomes an instant.
pub static TIMEZONE: Function = Function {
    name: "timezone",
    arguments: 2,
    operator: None,
    returns: |call| {
        let Some(zone) = call.scalar_arguments[0].and_then(|zone| zone.try_as_str().flatten()) else {
            return plan_err!("a time zone must be quoted text, such as 'Europe/Berlin'");
        };
        zone.parse::<Tz>()?;
        of_type(match call.arg_fields[1].data_type() {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, None),
            DataType::Timestamp(unit, None) => DataType::Timestamp(*unit, Some(zone.into())),
            own if own.is_numeric() => return plan_err!("AT TIME ZONE needs a timestamp, not a number"),
            _ => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        })
    },
    run: |call| match (&call.args[0], call.return_type()) {
        (ColumnarValue::Scalar(zone), DataType::Timestamp(unit, None)) => {
            let there =
                call.args[1].cast_to(&DataType::Timestamp(*unit, zone.try_as_str().flatten().map(Into::into)), None)?;
            let arg_fields = vec![Arc::new(Field::new("", there.data_type(), true))];
            to_local_time().invoke_with_args(ScalarFunctionArgs { args: vec![there], arg_fields, ..call })
        }
        (_, instant) => call.args[1].cast_to(instant, None),
    },
};

/// An instant since 1970, or the length of an interval. Unlike 64 bits, the result holds every year.
pub static NANOSECONDS: Function = Function {
    name: "count_nanoseconds",
    arguments: 1,
    operator: None,
    returns: |_| of_type(COUNT),
    run: |call| {
        map_array(&call.args[0], |times| {
            let counts: Decimal128Array = match Scale::of(times.data_type()) {
                Some(scale) => {
                    let ticks = strict_cast(times, &DataType::Int64)?;
                    ticks.as_primitive::<Int64Type>().unary(|ticks| i128::from(ticks) * scale.step())
                }
                None => {
                    let intervals = strict_cast(times, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                    intervals.as_primitive::<IntervalMonthDayNanoType>().unary(interval_nanoseconds)
                }
            };
            Ok(Arc::new(counts.with_data_type(COUNT)))
        })
    },
};

/// For nanoseconds that share a result with a year that they cannot hold.
pub static WHOLE_MICROSECONDS: Function = Function {
    name: "whole_microseconds",
    arguments: 1,
    operator: None,
    returns: |call| match call.arg_fields[0].data_type() {
        DataType::Timestamp(_, zone) => of_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
        _ => of_type(DataType::Timestamp(TimeUnit::Microsecond, None)),
    },
    run: |call| {
        map_array(&call.args[0], |times| {
            let ticks =
                strict_cast(&strict_cast(times, &DataType::Timestamp(TimeUnit::Nanosecond, None))?, &DataType::Int64)?;
            if ticks.as_primitive::<Int64Type>().iter().flatten().any(|nanoseconds| nanoseconds % 1000 != 0) {
                return exec_err!(
                    "overflow: no type holds both nanoseconds and years outside 1677 to 2262; cast to TIMESTAMP(6)"
                );
            }
            strict_cast(times, call.return_type())
        })
    },
};

pub fn now() -> Arc<ScalarUDF> {
    Arc::new(Now.into())
}

/// An instant in microseconds. The engine's own has no zone, and would drag what it meets to nanoseconds.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Now;

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        static ALIASES: LazyLock<[String; 1]> = LazyLock::new(|| ["current_timestamp".to_owned()]);
        &*ALIASES
    }

    fn signature(&self) -> &Signature {
        static NONE: LazyLock<Signature> = LazyLock::new(|| Signature::nullary(Volatility::Stable));
        &NONE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())))
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), self.return_type(&[])?, false)))
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(start) => {
                let instant = ScalarValue::TimestampMicrosecond(Some(start.timestamp_micros()), Some(UTC.into()));
                ExprSimplifyResult::Simplified(lit(instant))
            }
            None => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("now() becomes a literal before a query runs")
    }
}
