//! The exact values of constants: numbers as decimals of any length, and times in nanoseconds.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNano, Time64NanosecondType, TimeUnit};
use bigdecimal::BigDecimal;
use chrono::Utc;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use pagescan_format::types::decimal_digits;
use pagescan_format::value::Value;

use super::zones::shifts;
use crate::table::scalar_value;

pub const DAY: i128 = 86_400_000_000_000;
/// A longer chain of casts and intervals is left to the engine.
const MAX_DEPTH: usize = 8;

/// The value of a literal, of a cast of one to a number or a time, and of such a time with intervals added.
pub fn evaluate(expr: &Expr) -> Option<ScalarValue> {
    evaluate_within(expr, MAX_DEPTH)
}

fn evaluate_within(expr: &Expr, depth: usize) -> Option<ScalarValue> {
    let inner = |part: &Expr| evaluate_within(part, depth.checked_sub(1)?);
    match expr {
        Expr::Literal(value, _) if !value.data_type().is_nested() => Some(value.clone()),
        Expr::Negative(operand) => inner(operand)?.arithmetic_negate().ok(),
        Expr::Cast(cast) => {
            let (value, to) = (inner(&cast.expr)?, cast.field.data_type());
            ((to.is_numeric() || to.is_temporal()) && !shifts(&value.data_type(), to))
                .then(|| value.cast_to(to).ok())?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            let interval = inner(right).filter(|right| matches!(right, ScalarValue::IntervalMonthDayNano(_)))?;
            let time = inner(left).filter(|left| Scale::of(&left.data_type()).is_some_and(Scale::is_instant))?;
            if *op == Operator::Plus { time.add_checked(interval) } else { time.sub_checked(interval) }.ok()
        }
        _ => None,
    }
}

/// Refuses text whose length or exponent would make arithmetic on it slow.
pub fn parse_number(text: &str) -> Option<BigDecimal> {
    let number = (text.len() <= 100).then(|| text.trim().parse::<BigDecimal>().ok())??;
    (number.fractional_digit_count().unsigned_abs() <= 400).then_some(number)
}

/// The decimal that a float prints as, which is the one that was typed if that had up to 15 digits.
pub fn shortest(float: impl std::fmt::LowerExp) -> Option<BigDecimal> {
    parse_number(&format!("{float:e}"))
}

/// The nearest float. Casts through integers would round twice.
pub fn nearest<Float: std::str::FromStr>(number: &BigDecimal) -> Option<Float> {
    number.to_scientific_notation().parse().ok()
}

pub fn number(value: &ScalarValue) -> Option<BigDecimal> {
    match value {
        ScalarValue::Float64(float) => shortest((*float)?),
        ScalarValue::Float32(float) => shortest((*float)?),
        _ if value.data_type().is_string() => parse_number(value.try_as_str()??),
        _ => Some(BigDecimal::new(ticks(value)?.into(), decimal_digits(&value.data_type())?.1.into())),
    }
}

fn ticks(value: &ScalarValue) -> Option<i128> {
    if let Value::Int(ticks) = scalar_value(value)?? { Some(ticks) } else { None }
}

/// How many digits numbers have before and after the point.
#[derive(Debug, Clone, Copy, Default)]
pub struct Digits {
    pub whole: i64,
    pub scale: i64,
}

impl Digits {
    pub fn of(number: &BigDecimal) -> Self {
        let number = number.normalized();
        let scale = number.fractional_digit_count();
        Self { whole: (number.digits() as i64 - scale).max(0), scale: scale.max(0) }
    }

    pub fn of_type(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match data_type {
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal256(precision, scale) => ((*precision).into(), (*scale).into()),
            _ => decimal_digits(data_type)?,
        };
        Some(Self { whole: i64::from(precision) - i64::from(scale), scale: scale.max(0).into() })
    }

    pub fn with(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }

    pub fn decimal_type(self) -> Option<DataType> {
        match (self.whole + self.scale).max(1) {
            precision @ ..=38 => Some(DataType::Decimal128(precision as u8, self.scale as i8)),
            precision @ ..=76 => Some(DataType::Decimal256(precision as u8, self.scale as i8)),
            _ => None,
        }
    }
}

/// What a type's integers count, with the nanoseconds of each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scale {
    /// Since 1970 in UTC, whether or not the type has a zone.
    Instant(i128),
    TimeOfDay(i128),
    Span(i128),
}

impl Scale {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Date32 => Self::Instant(DAY),
            DataType::Date64 => Self::Instant(nanoseconds_in(TimeUnit::Millisecond)),
            DataType::Timestamp(unit, _) => Self::Instant(nanoseconds_in(*unit)),
            DataType::Time32(unit) | DataType::Time64(unit) => Self::TimeOfDay(nanoseconds_in(*unit)),
            DataType::Duration(unit) => Self::Span(nanoseconds_in(*unit)),
            _ => return None,
        })
    }

    pub fn is_instant(self) -> bool {
        matches!(self, Self::Instant(_))
    }

    pub fn step(self) -> i128 {
        let (Self::Instant(step) | Self::TimeOfDay(step) | Self::Span(step)) = self;
        step
    }

    pub fn counts_as(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    /// A value that counts the same thing, or text that spells one.
    pub fn nanoseconds(self, value: &ScalarValue) -> Option<i128> {
        match (self, value, value.try_as_str().flatten()) {
            (Self::Instant(_), _, Some(text)) => {
                match string_to_datetime(&Utc, with_seconds(text).as_deref().unwrap_or(text)) {
                    Ok(at) => {
                        Some(i128::from(at.timestamp()) * 1_000_000_000 + i128::from(at.timestamp_subsec_nanos()))
                    }
                    Err(_) => Some(i128::from(Date32Type::parse(text)?) * DAY),
                }
            }
            (Self::TimeOfDay(_), _, Some(text)) if text.contains(':') => {
                Time64NanosecondType::parse(text).map(i128::from)
            }
            (Self::Span(_), ScalarValue::IntervalMonthDayNano(interval), _) => interval.map(interval_nanoseconds),
            _ => Some(Self::of(&value.data_type()).filter(|own| own.counts_as(self))?.step() * ticks(value)?),
        }
    }
}

/// Arrow's parser needs the seconds that `2024-01-02 12:00` leaves out.
pub fn with_seconds(text: &str) -> Option<String> {
    let (minutes, rest) = text.split_at_checked("2024-01-02 12:00".len())?;
    (minutes.as_bytes()[13] == b':' && !rest.starts_with(':')).then(|| format!("{minutes}:00{rest}"))
}

pub fn nanoseconds_in(unit: TimeUnit) -> i128 {
    1000_i128.pow(TimeUnit::Nanosecond as u32 - unit as u32)
}

/// The coarsest unit in which this is a whole number.
pub fn unit_for(nanoseconds: i128) -> TimeUnit {
    let coarse = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond];
    coarse.into_iter().find(|&unit| nanoseconds % nanoseconds_in(unit) == 0).unwrap_or(TimeUnit::Nanosecond)
}

/// To compare intervals, SQL counts a month as 30 days and a day as 24 hours.
pub fn interval_nanoseconds(interval: IntervalMonthDayNano) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * DAY + i128::from(interval.nanoseconds)
}

pub fn is_constant(expr: &Expr) -> bool {
    use Expr::*;
    let varies = |part: &Expr| {
        let outside = matches!(part, Column(_) | OuterReferenceColumn(..) | Placeholder(_) | LambdaVariable(_));
        let query = matches!(part, ScalarSubquery(_) | Exists(_) | InSubquery(_) | SetComparison(_));
        Ok(outside || query || part.is_volatile_node())
    };
    matches!(expr.exists(varies), Ok(false))
}
