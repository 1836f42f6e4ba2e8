//! The common type of operands, where the engine's choice would change a value: it casts doubles to decimals and wide
//! integers to floats, cuts text to a date, and takes timestamps to nanoseconds, which end in the year 2262.

use std::ops::Range;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use pagescan_format::types::{leaf_types, map_leaves};

use super::written::{self, Scope};
use crate::datafusion::functions::times::{NANOSECONDS, WHOLE_MICROSECONDS};
use crate::datafusion::functions::uuids;
use crate::datafusion::values::constant::{self, DAY, Digits, Scale, is_constant, nanoseconds_in, unit_for};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Only their order matters.
    Compare,
    /// One of them is the result.
    Choose,
}

struct Operand<'a> {
    expr: &'a mut Expr,
    scope: Scope<'a>,
    whole: DataType,
    /// For a list, the type of its elements.
    own: DataType,
}

/// Casts the operands that need it, and returns whether any did.
pub fn to_common_type<'a>(operands: impl IntoIterator<Item = (&'a mut Expr, Scope<'a>)>, purpose: Purpose) -> bool {
    let typed = operands.into_iter().map(|(expr, scope)| {
        let whole = expr.get_type(scope.schema).ok()?;
        let own = element_type(&whole).clone();
        Some(Operand { expr, scope, whole, own })
    });
    let Some(mut operands) = typed.collect::<Option<Vec<_>>>() else { return false };
    operands.retain(|operand| !operand.own.is_null());
    let all = |wanted: fn(&DataType) -> bool| operands.iter().all(|one| wanted(&one.own) || one.own.is_string());
    let alike = operands.windows(2).all(|pair| pair[0].own == pair[1].own);
    let is_span = |own: &DataType| matches!(own, DataType::Interval(_) | DataType::Duration(_));
    if operands.iter().any(|one| matches!(one.own, DataType::Interval(_))) && all(is_span) {
        purpose == Purpose::Compare && operands.len() > 1 && in_nanoseconds(&mut operands)
    } else if alike || all(|_| false) {
        false
    } else if all(DataType::is_numeric) {
        numbers(&mut operands, purpose)
    } else if all(|own| Scale::of(own).is_some_and(Scale::is_instant)) {
        instants(&mut operands, purpose)
    } else if all(|own| matches!(Scale::of(own), Some(Scale::TimeOfDay(_)))) {
        each(&mut operands, |one| one.cast(&DataType::Time64(TimeUnit::Nanosecond)))
    } else if purpose == Purpose::Compare && all(|own| *own == DataType::Boolean) {
        each(&mut operands, |one| one.cast(&DataType::Boolean))
    } else if all(|own| *own == uuids::TYPE) {
        each(&mut operands, |one| one.whole.is_string() && one.wrap(|text| uuids::FROM_TEXT.call(vec![text])))
    } else {
        false
    }
}

fn element_type(data_type: &DataType) -> &DataType {
    match (data_type, &leaf_types(data_type)[..]) {
        (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _), [_]) => {
            element_type(item.data_type())
        }
        _ => data_type,
    }
}

fn each(operands: &mut [Operand<'_>], mut change: impl FnMut(&mut Operand<'_>) -> bool) -> bool {
    operands.iter_mut().fold(false, |changed, operand| change(operand) | changed)
}

impl Operand<'_> {
    fn wrap(&mut self, around: impl FnOnce(Expr) -> Expr) -> bool {
        *self.expr = around(std::mem::take(self.expr));
        true
    }

    fn cast(&mut self, to: &DataType) -> bool {
        let whole = map_leaves(&self.whole, &|_| to.clone());
        self.own = to.clone();
        std::mem::replace(&mut self.whole, whole.clone()) != whole && self.wrap(|expr| cast(expr, whole))
    }

    /// For a constant that may take another type.
    fn number(&self) -> Option<bigdecimal::BigDecimal> {
        let exact = || constant::number(&constant::evaluate(self.expr).filter(|_| !self.own.is_floating())?);
        written::value(self.expr).or_else(exact)
    }

    /// The digits of a decimal that holds it exactly. A float of the user's own has none.
    fn digits(&self) -> Option<Digits> {
        match (self.number(), &self.own) {
            (Some(number), own) => {
                Some(Digits::of(&number).with(Digits::of_type(own).filter(|_| own.is_decimal()).unwrap_or_default()))
            }
            (None, DataType::Float64) => written::choices(self.expr, self.scope),
            (None, own) => Digits::of_type(own),
        }
    }
}

fn numbers(operands: &mut [Operand<'_>], purpose: Purpose) -> bool {
    let any = |wanted: fn(&DataType) -> bool| operands.iter().any(|one| wanted(&one.own));
    let (decimals, text) = (any(DataType::is_decimal), any(DataType::is_string));
    if !(any(DataType::is_floating) || (decimals && text)) {
        return false;
    }
    // Beside a number that is chosen, the engine keeps text as text.
    if text && (purpose == Purpose::Choose || operands.iter().any(|one| one.own.is_string() && one.number().is_none()))
    {
        return false;
    }
    let digits = Vec::from_iter(operands.iter().map(Operand::digits));
    if let Some(all) = digits.iter().try_fold(Digits::default(), |so_far, &next| Some(so_far.with(next?))) {
        // Integers and fractions give doubles, as they do in arithmetic.
        if !decimals && purpose == Purpose::Choose {
            return false;
        }
        let exact =
            all.decimal_type().filter(|to| purpose == Purpose::Compare || matches!(to, DataType::Decimal128(..)));
        if let Some(to) = exact {
            return each(operands, |one| match one.number() {
                Some(number) => one.wrap(|_| cast(lit(number.with_scale(all.scale).to_plain_string()), to.clone())),
                None if one.own.is_floating() => {
                    one.digits().and_then(Digits::decimal_type).is_some_and(|own| one.cast(&own)) | one.cast(&to)
                }
                None => one.cast(&to),
            });
        }
    }
    let suits_single = |(one, digits): (&Operand<'_>, &Option<Digits>)| match one.number() {
        Some(number) => constant::nearest::<f32>(&number).is_some_and(|single| single.is_normal() || number == 0),
        None => {
            (one.own == DataType::Float64 && digits.is_some())
                || one.own == DataType::Float32
                || one.own.primitive_width() <= Some(2)
        }
    };
    let has_single = operands.iter().any(|one| one.own == DataType::Float32 && one.number().is_none());
    let to = if has_single && operands.iter().zip(&digits).all(suits_single) {
        DataType::Float32
    } else {
        DataType::Float64
    };
    each(operands, |one| match one.number().filter(|number| one.own != to && *number != 0) {
        Some(number) if to == DataType::Float32 => one.wrap(|_| lit(ScalarValue::Float32(constant::nearest(&number)))),
        Some(number) if !one.own.is_floating() => one.wrap(|_| lit(ScalarValue::Float64(constant::nearest(&number)))),
        _ => {
            // Arrow divides one rounded double by another. Text gives the nearest, which a stored double can equal.
            let long = Digits::of_type(&one.own)
                .is_some_and(|own| own.scale > 0 && own.whole + own.scale > f64::DIGITS.into());
            (long && purpose == Purpose::Compare && one.cast(&DataType::Utf8View)) | one.cast(&to)
        }
    })
}

fn instants(operands: &mut [Operand<'_>], purpose: Purpose) -> bool {
    let known = |one: &Operand<'_>| Scale::Instant(1).nanoseconds(&constant::evaluate(one.expr)?);
    let has_clock = |one: &Operand<'_>| {
        matches!(one.own, DataType::Timestamp(..))
            || (one.own.is_string() && known(one).is_some_and(|at| at % DAY != 0))
    };
    if !operands.iter().any(has_clock) {
        return each(operands, |one| match known(one).filter(|_| one.own.is_string()) {
            Some(midnight) => one.wrap(|_| lit(ScalarValue::Date32(Some((midnight / DAY) as i32)))),
            None => one.own.is_string() && one.cast(&DataType::Date32),
        });
    }
    let needed = |one: &Operand<'_>| match (&one.own, known(one)) {
        (DataType::Timestamp(unit, _), None) => *unit,
        (DataType::Timestamp(unit, _), Some(at)) => unit_for(at).max(TimeUnit::Microsecond.min(*unit)),
        (_, Some(at)) => unit_for(at),
        (DataType::Date32, None) => TimeUnit::Second,
        (DataType::Date64, None) => TimeUnit::Millisecond,
        (_, None) => TimeUnit::Microsecond,
    };
    let mut unit = operands.iter().map(needed).max().unwrap_or(TimeUnit::Microsecond);
    let zone =
        operands.iter().find_map(|one| if let DataType::Timestamp(_, zone) = &one.own { zone.clone() } else { None });
    let mut changed = false;
    if unit == TimeUnit::Nanosecond && operands.iter().all(|one| one.own == one.whole) {
        let far = operands.iter().filter_map(known).any(|at| i64::try_from(at).is_err());
        let varies = |fine: bool| {
            operands.iter().any(|one| (needed(one) == unit) == fine && !one.own.is_string() && !is_constant(one.expr))
        };
        if purpose == Purpose::Compare && (far || (varies(true) && varies(false))) {
            return in_nanoseconds(operands);
        }
        if far {
            changed = each(operands, |one| needed(one) == unit && one.wrap(|fine| WHOLE_MICROSECONDS.call(vec![fine])));
            unit = TimeUnit::Microsecond;
        }
    }
    let to = DataType::Timestamp(unit, zone.clone());
    changed
        | each(operands, |one| match known(one).and_then(|at| i64::try_from(at / nanoseconds_in(unit)).ok()) {
            Some(ticks) if one.own != to => one.wrap(|_| cast(lit(ticks), to.clone())),
            _ => one.cast(&to),
        })
}

/// Every time and span is a 128-bit count of nanoseconds.
fn in_nanoseconds(operands: &mut [Operand<'_>]) -> bool {
    let span = operands.iter().any(|one| matches!(one.own, DataType::Interval(_)));
    operands.iter().all(|one| one.own == one.whole)
        && each(operands, |one| {
            if one.own.is_string() {
                let fine = constant::evaluate(one.expr).and_then(|text| Scale::Instant(1).nanoseconds(&text));
                one.cast(&match span {
                    true => DataType::Interval(IntervalUnit::MonthDayNano),
                    false => DataType::Timestamp(fine.map_or(TimeUnit::Microsecond, unit_for), None),
                });
            }
            one.wrap(|time| NANOSECONDS.call(vec![time]))
        })
}

/// Which of a function's arguments, or their elements, share one type.
pub fn arguments_of_one_type(function: &str) -> Option<(Range<usize>, Purpose)> {
    Some(match function {
        "coalesce" | "nvl" | "nullif" | "greatest" | "least" | "make_array" | "array_append" | "array_prepend"
        | "array_concat" | "array_union" | "array_intersect" | "array_except" | "array_remove" | "array_remove_all"
        | "array_replace" | "array_replace_all" => (0..usize::MAX, Purpose::Choose),
        "nvl2" => (1..3, Purpose::Choose),
        "array_remove_n" => (0..2, Purpose::Choose),
        "array_replace_n" => (0..3, Purpose::Choose),
        "array_has" | "array_has_any" | "array_has_all" | "array_position" | "array_positions" => {
            (0..2, Purpose::Compare)
        }
        _ => return None,
    })
}
