//! How large a function's result can be. Most give about as much as they are given. These are the others.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;

use super::bytes;

const DAY: f64 = 86_400e9;

/// Bytes for each row. Floats do not overflow.
pub enum Growth {
    About(Vec<f64>),
    /// It is often far less.
    AtMost(Vec<f64>),
}

/// One figure for each row, or one for all.
struct Figures(Vec<f64>);

impl Figures {
    fn at(&self, row: usize) -> f64 {
        self.0.get(row).or(self.0.first()).copied().unwrap_or_default()
    }
}

fn figures(arg: Option<&ColumnarValue>, of: fn(&dyn Array) -> Result<Vec<f64>>) -> Result<Figures> {
    match arg {
        Some(ColumnarValue::Array(array)) => of(array).map(Figures),
        Some(ColumnarValue::Scalar(value)) => of(&value.to_array()?).map(Figures),
        None => Ok(Figures(Vec::new())),
    }
}

fn lengths(array: &dyn Array) -> Result<Vec<f64>> {
    Ok(bytes::of_each(array).into_iter().map(|bytes| bytes as f64).collect())
}

fn counts(array: &dyn Array) -> Result<Vec<f64>> {
    Ok(bytes::counts(array).unwrap_or_default().into_iter().map(|count| count as f64).collect())
}

/// Times and intervals are in nanoseconds. A null is NaN.
fn numbers(array: &dyn Array) -> Result<Vec<f64>> {
    let unit = match array.data_type() {
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let steps = array.as_primitive::<IntervalMonthDayNanoType>().iter();
            let days = |months: i32, days: i32| 30.0 * f64::from(months) + f64::from(days);
            return Ok(steps
                .map(|step| step.map_or(f64::NAN, |step| days(step.months, step.days) * DAY + step.nanoseconds as f64))
                .collect());
        }
        DataType::Date32 => DAY,
        DataType::Timestamp(TimeUnit::Second, _) => 1e9,
        DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 1e6,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1e3,
        _ => 1.0,
    };
    let whole = cast(array, &DataType::Int64)?;
    Ok(whole
        .as_primitive::<Int64Type>()
        .iter()
        .map(|value| value.map_or(f64::NAN, |value| value as f64 * unit))
        .collect())
}

pub fn of(function: &str, args: &[ColumnarValue], rows: usize) -> Result<Option<Growth>> {
    let (length, number) = (|at: usize| figures(args.get(at), lengths), |at: usize| figures(args.get(at), numbers));
    // `max` makes nothing of a null, and of a negative count.
    let each = |bytes: &dyn Fn(usize) -> f64| Vec::from_iter((0..rows).map(|row| bytes(row).max(0.0)));
    Ok(Some(match function {
        "repeat" => {
            let (text, times) = (length(0)?, number(1)?);
            Growth::About(each(&|row| text.at(row) * times.at(row)))
        }
        "lpad" | "rpad" => {
            let (width, fill) = (number(1)?, length(2)?);
            Growth::About(each(&|row| width.at(row) * fill.at(row).clamp(1.0, 4.0)))
        }
        "array_repeat" => {
            let (element, times) = (length(0)?, number(1)?);
            Growth::About(each(&|row| (element.at(row) + 8.0) * times.at(row)))
        }
        "array_resize" => {
            let (list, count, wanted, fill) = (length(0)?, figures(args.first(), counts)?, number(1)?, length(2)?);
            let element = |row| fill.at(row).max(list.at(row) / count.at(row).max(1.0)).max(16.0);
            Growth::About(each(&|row| element(row) * wanted.at(row)))
        }
        "range" | "generate_series" => {
            let (first, second, step) = (number(0)?, number(1)?, number(2)?);
            let count = |row| match args.len() {
                1 => first.at(row),
                2 => second.at(row) - first.at(row),
                _ if step.at(row) == 0.0 => 0.0,
                _ => (second.at(row) - first.at(row)) / step.at(row),
            };
            Growth::About(each(&|row| 8.0 * count(row)))
        }
        "concat_ws" => {
            let (parts, gaps) = ((0..args.len()).map(length).collect::<Result<Vec<_>>>()?, args.len() as f64);
            Growth::About(each(&|row| parts[0].at(row) * gaps + parts.iter().map(|part| part.at(row)).sum::<f64>()))
        }
        "replace" => {
            let (text, old, new) = (length(0)?, length(1)?, length(2)?);
            Growth::AtMost(each(&|row| (text.at(row) + 1.0) * (new.at(row) / old.at(row).max(1.0)).max(1.0)))
        }
        // Two bytes of a format, such as `%+`, can give over thirty.
        "to_char" => {
            let format = length(1)?;
            Growth::AtMost(each(&|row| 20.0 * format.at(row)))
        }
        "regexp_replace" => {
            let (text, new) = (length(0)?, length(2)?);
            Growth::AtMost(each(&|row| (text.at(row) + 1.0) * (new.at(row) + 1.0)))
        }
        // Each group of the pattern can hold all of the text.
        "regexp_match" => {
            let (text, pattern) = (length(0)?, length(1)?);
            Growth::AtMost(each(&|row| text.at(row) * (pattern.at(row) / 2.0).clamp(1.0, 250.0)))
        }
        "array_to_string" | "array_replace_n" | "array_replace_all" => {
            let (list, count, second, third) = (length(0)?, figures(args.first(), counts)?, length(1)?, length(2)?);
            // The lists may hold lists.
            let elements = |row| count.at(row).max(list.at(row) / 4.0);
            Growth::AtMost(each(&|row| list.at(row) + elements(row) * (second.at(row) + third.at(row))))
        }
        _ => return Ok(None),
    }))
}

/// The most pairs of bytes that `levenshtein` compares for one row, during which it cannot be stopped.
pub fn max_pairs(args: &[ColumnarValue], rows: usize) -> Result<f64> {
    let (one, other) = (figures(args.first(), lengths)?, figures(args.get(1), lengths)?);
    Ok((0..rows).map(|row| one.at(row) * other.at(row)).fold(0.0, f64::max))
}
