//! From the values in folders' names to a column's type, and to values of that type.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, TimeUnit, TimestampMicrosecondType};
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use datafusion::scalar::ScalarValue;
use pagescan_error::{Error, Result};
use pagescan_format::types::{Class, plain_type};
use pagescan_format::value::Value;

use super::scalar::scalar_value;
use super::schema::DECLARE_TYPE;

/// Among text these are text, unless their writer is known to mean a null.
const NULL_SPELLINGS: [&str; 3] = ["NULL", "null", ""];
const BOOLEAN_WORDS: [&str; 4] = ["true", "false", "True", "False"];
/// The shapes of what may follow a time.
const ZONES: [&str; 7] = ["Z", "+00", "-00", "+0000", "-0000", "+00:00", "-00:00"];
const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// With room to spare, so that a new folder seldom changes the type.
const PRECISIONS: [u8; 2] = [18, 38];

fn without_nulls(texts: &[Option<&str>]) -> StringArray {
    texts.iter().map(|text| text.filter(|text| !NULL_SPELLINGS.contains(text))).collect()
}

/// Numbers, dates, timestamps or booleans if every value is spelt as one would be printed, so that `007` stays text.
pub fn infer(texts: &[Option<&str>]) -> Result<DataType> {
    let spelt = without_nulls(texts);
    if spelt.null_count() == spelt.len() && texts.iter().any(Option::is_some) {
        return Ok(DataType::Utf8View);
    }
    for candidate in [DataType::Int64, DataType::Date32] {
        if cast(&cast(&spelt, &candidate)?, &DataType::Utf8)?.as_ref() == &spelt {
            return Ok(candidate);
        }
    }
    if let Some(decimal) = decimal_type(&spelt) {
        return Ok(decimal);
    }
    for (zones, zone) in [(&[""][..], None), (&ZONES[..], Some("UTC"))] {
        if spelt.iter().flatten().all(|text| looks_like_a_timestamp(text, zones))
            && cast(&spelt, &TIMESTAMP)?.null_count() == spelt.null_count()
        {
            return Ok(DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into)));
        }
    }
    let are_booleans = spelt.iter().flatten().all(|text| BOOLEAN_WORDS.contains(&text));
    Ok(if are_booleans { DataType::Boolean } else { DataType::Utf8View })
}

/// For plain numbers, unless two spellings would become one value, as the versions `1.1` and `1.10` would.
fn decimal_type(spelt: &StringArray) -> Option<DataType> {
    let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit());
    let (mut numbers, mut width, mut scale) = (HashSet::new(), 0, 0);
    for text in spelt.iter().flatten().collect::<HashSet<_>>() {
        let size = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        let is_plain = size.split('.').all(are_digits) && !fraction.contains('.');
        if !is_plain || (whole.starts_with('0') && whole != "0") {
            return None;
        }
        (width, scale) = (width.max(whole.len()), scale.max(fraction.len()));
        let digits = (whole, fraction.trim_end_matches('0'));
        numbers.insert((size != text && digits != ("0", ""), digits)).then_some(())?;
    }
    let precision = PRECISIONS.into_iter().find(|&precision| width + scale <= precision.into())?;
    Some(DataType::Decimal128(precision, scale as i8))
}

/// As Spark, pandas and DuckDB write one, with one of the `zones` and no digit that microseconds would lose.
fn looks_like_a_timestamp(text: &str, zones: &[&str]) -> bool {
    let shape = String::from_iter(text.chars().map(|letter| if letter.is_ascii_digit() { '0' } else { letter }));
    let (seconds, microseconds) = ("0000-00-00 00:00:00".len(), "0000-00-00 00:00:00.000000".len());
    zones.iter().filter_map(|zone| shape.strip_suffix(zone)).any(|time| {
        time.len() >= seconds
            && "0000-00-00 00:00:00.000000000".starts_with(time)
            && text.bytes().take(time.len()).skip(microseconds).all(|digit| digit == b'0')
    })
}

pub fn values(texts: &[Option<&str>], data_type: &DataType) -> Result<Vec<Option<Value>>> {
    let unfit = |why: &dyn std::fmt::Display| {
        Error::invalid(format!(
            "a folder's value does not suit the type {} ({why}); {DECLARE_TYPE}",
            plain_type(data_type)
        ))
    };
    let (texts, to) = match (Class::of(data_type), data_type) {
        (None, _) => return Err(unfit(&"no folder can give one")),
        (Some(Class::Bytes), _) => (StringArray::from(texts.to_vec()), data_type.clone()),
        // Without a zone, a timestamp is in UTC.
        (_, DataType::Timestamp(unit, _)) => (without_nulls(texts), DataType::Timestamp(*unit, None)),
        _ => (without_nulls(texts), data_type.clone()),
    };
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let values: ArrayRef = cast_with_options(&texts, &to, &strictly).map_err(|error| unfit(&error))?;
    if let Some(text) = first_changed(&texts, &values)? {
        return Err(unfit(&format!("{text} would become another value")));
    }
    let value = |row: usize| {
        let scalar = ScalarValue::try_from_array(&values, row).map_err(Error::internal)?;
        scalar_value(&scalar).ok_or_else(|| unfit(&"no folder can give one"))
    };
    (0..values.len()).map(value).collect()
}

/// Arrow's cast drops a decimal's last digits and a date's time, and makes a float infinite, without an error.
fn first_changed<'a>(texts: &'a StringArray, values: &ArrayRef) -> Result<Option<&'a str>> {
    Ok(match values.data_type() {
        DataType::Decimal128(_, scale) => texts.iter().flatten().find(|text| {
            let (_, fraction) = text.trim().split_once('.').unwrap_or_default();
            fraction.bytes().skip(*scale as usize).any(|digit| digit != b'0')
        }),
        DataType::Date32 => {
            let times = cast(texts, &TIMESTAMP)?;
            let mut times = texts.iter().zip(times.as_primitive::<TimestampMicrosecondType>());
            times.find_map(|(text, time)| text.filter(|_| time.is_some_and(|time| time % MICROSECONDS_IN_DAY != 0)))
        }
        floats if floats.is_floating() => {
            let doubles = cast(values, &DataType::Float64)?;
            let pairs = texts.iter().zip(doubles.as_primitive::<Float64Type>());
            let mut infinite = pairs.filter_map(|(text, value)| text.filter(|_| value.is_some_and(f64::is_infinite)));
            infinite.find(|text| text.contains(char::is_numeric))
        }
        _ => None,
    })
}
