//! From a file's flat type to the table's. No number changes on the way, unless the table asks for a float's or a time's
//! last digits to go.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, StringArray, make_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use pagescan_format::types::ticks_per_second;
use uuid::Uuid;

type Converted = Result<ArrayRef, ArrowError>;

pub fn strict_cast(array: &ArrayRef, to: &DataType) -> Converted {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// A timestamp keeps its instant. Without a zone, it is in UTC.
pub fn convert(array: &ArrayRef, to: &DataType) -> Converted {
    use DataType::*;
    match (array.data_type(), to) {
        (Date32, Timestamp(..)) => convert(&strict_cast(array, &Timestamp(TimeUnit::Second, None))?, to),
        (Date64, Timestamp(..)) => convert(&relabel(array, &Timestamp(TimeUnit::Millisecond, None))?, to),
        (Timestamp(from, _), Timestamp(unit, _)) if unit < from => {
            let (ticks, divisor) =
                (relabel(array, &Int64)?, (ticks_per_second(*from) / ticks_per_second(*unit)) as i64);
            let floored = ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|tick| tick.div_euclid(divisor));
            relabel(&(Arc::new(floored) as ArrayRef), to)
        }
        (Timestamp(..), Timestamp(unit, _)) => relabel(&strict_cast(array, &Timestamp(*unit, None))?, to),
        (Timestamp(unit, Some(_)), Date32) => convert(&relabel(array, &Timestamp(*unit, None))?, to),
        // As in SQL, sixteen bytes that meet text are a UUID.
        (FixedSizeBinary(16), _) if to.is_string() => {
            let text = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
            strict_cast(
                &(Arc::new(StringArray::from_iter(array.as_fixed_size_binary().iter().map(text))) as ArrayRef),
                to,
            )
        }
        (from, FixedSizeBinary(16)) if from.is_string() => {
            let parse = |text: &str| {
                Uuid::try_parse(text).map_err(|_| ArrowError::CastError(format!("'{text:.100}' is not a UUID")))
            };
            let texts = strict_cast(array, &Utf8View)?;
            let ids = texts.as_string_view().iter().map(|text| text.map(parse).transpose());
            let ids = ids.collect::<Result<Vec<_>, _>>()?.into_iter().map(|id| id.map(Uuid::into_bytes));
            Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(ids, 16)?))
        }
        (from, _) if from.is_floating() && to.is_integer() => {
            let doubles = strict_cast(array, &Float64)?;
            match doubles.as_primitive::<Float64Type>().iter().flatten().find(|value| value.fract() != 0.0) {
                Some(value) => Err(ArrowError::CastError(format!("{value} is not an integer"))),
                None => strict_cast(array, to),
            }
        }
        (from, _) => {
            let converted = strict_cast(array, to)?;
            if may_round(from, to) && strict_cast(&converted, from)?.to_data() != array.to_data() {
                return Err(ArrowError::CastError("it would be rounded".to_owned()));
            }
            if (from.is_string() || matches!(from, Float64 | Decimal256(..))) && to.is_floating() {
                check_finite(array, &converted)?;
            } else if from.is_string() {
                check_whole(array, to)?;
            }
            Ok(converted)
        }
    }
}

/// Arrow makes a number infinite if the float cannot hold it.
fn check_finite(array: &ArrayRef, floats: &ArrayRef) -> Result<(), ArrowError> {
    let doubles = strict_cast(floats, &DataType::Float64)?;
    let rows = doubles.as_primitive::<Float64Type>().iter().enumerate();
    for (row, _) in rows.filter(|(_, value)| value.is_some_and(f64::is_infinite)) {
        let text = strict_cast(&array.slice(row, 1), &DataType::Utf8)?;
        let text = text.as_string::<i32>().value(0);
        if text.contains(char::is_numeric) {
            return Err(ArrowError::CastError(format!("{text:.100} is too large")));
        }
    }
    Ok(())
}

/// From text, Arrow drops a decimal's last digits and a date's time.
fn check_whole(texts: &ArrayRef, to: &DataType) -> Result<(), ArrowError> {
    let cut = |text: &str| Err(ArrowError::CastError(format!("'{text:.100}' would be rounded")));
    match to {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            let is_longer = |text: &&str| {
                let (_, fraction) = text.trim().split_once('.').unwrap_or_default();
                fraction.bytes().skip(*scale as usize).any(|digit| digit != b'0')
            };
            strict_cast(texts, &DataType::Utf8View)?
                .as_string_view()
                .iter()
                .flatten()
                .find(is_longer)
                .map_or(Ok(()), cut)
        }
        DataType::Date32 => {
            let times = cast(texts, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            let mut times = times.as_primitive::<TimestampMicrosecondType>().iter();
            match times.position(|time| time.is_some_and(|time| time % MICROSECONDS_IN_DAY != 0)) {
                Some(row) => cut(strict_cast(texts, &DataType::Utf8View)?.as_string_view().value(row)),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn may_round(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Decimal128(_, from) | Decimal256(_, from), Decimal128(_, to) | Decimal256(_, to)) => to < from,
        (Decimal128(..) | Decimal256(..), _) => to.is_integer(),
        (_, Boolean) => from.is_numeric(),
        (Timestamp(..) | Date64, Date32) => true,
        _ => from.is_integer() && to.is_floating() && from.primitive_width() >= to.primitive_width(),
    }
}

/// The same bits as another type of their width.
pub fn relabel(array: &ArrayRef, to: &DataType) -> Converted {
    Ok(make_array(array.to_data().into_builder().data_type(to.clone()).build()?))
}
