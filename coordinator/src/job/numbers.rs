//! A job's numbers, read from their text. As doubles they would lose digits.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// A count or a position, which data frames and JavaScript may write as `100.0` or `1e6`.
#[derive(Clone, Copy)]
pub struct Whole<T>(pub T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(json)?.get();
        let fitting = text.parse().ok().or_else(|| whole_float(text)).and_then(|whole| T::try_from(whole).ok());
        let unfit = || D::Error::custom(format_args!("invalid value: {text:.100}, expected a whole number, 0 or more"));
        fitting.map(Self).ok_or_else(unfit)
    }
}

fn whole_float(text: &str) -> Option<u64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = exponent.parse::<u32>().ok()?.checked_sub(fraction.len() as u32)?;
    format!("{whole}{fraction}").parse::<u64>().ok()?.checked_mul(10_u64.checked_pow(zeros)?)
}

/// A filter's value, or its list of them. A number that a double could change becomes text, which keeps its digits
/// until its column's type is known.
pub struct Exact(pub Value);

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(json)?;
        let value = match raw.get().starts_with('[') {
            true => Vec::<&RawValue>::deserialize(raw).and_then(|list| list.into_iter().map(exact).collect()),
            false => exact(raw),
        };
        value.map(Self).map_err(|error| D::Error::custom(format_args!("{error} of a `value`")))
    }
}

fn exact(raw: &RawValue) -> serde_json::Result<Value> {
    let text = raw.get();
    let is_number = text.starts_with(|first: char| matches!(first, '-' | '0'..='9'));
    match is_number && text.parse::<i64>().is_err() && text.parse::<u64>().is_err() {
        true => Ok(text.into()),
        false => serde_json::from_str(text),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_str, json};

    use super::*;

    #[test]
    fn only_values_that_a_double_could_change_become_text() {
        let written = r#"["1.5\"2.5\\", 1.5, -2e-3, -7, 18446744073709551615, 18446744073709551616, 1e999, true]"#;
        let read = json!(["1.5\"2.5\\", "1.5", "-2e-3", -7, u64::MAX, "18446744073709551616", "1e999", true]);
        assert_eq!(from_str::<Exact>(written).unwrap().0, read);
    }

    #[test]
    fn a_value_that_nests_without_end_is_refused() {
        let error = from_str::<Exact>(&["[", "]"].map(|bracket| bracket.repeat(100_000)).concat()).err().unwrap();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }

    #[test]
    fn whole_counts_may_be_written_as_floats() {
        let read = |text| from_str::<Whole<u64>>(text).ok().map(|Whole(count)| count);
        assert_eq!(["100.0", "1.5e+3", "9007199254740993.0"].map(read), [100, 1500, 9007199254740993].map(Some));
        assert_eq!(["2.5", "-1.0", "1e30", "\"1\"", "true"].map(read), [None; 5]);
    }
}
