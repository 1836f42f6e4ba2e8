//! Finds the numbers in a job's JSON before the parser does, which would round them to doubles.

/// A string, a number, or any other character.
struct Token<'a> {
    text: &'a str,
    /// Of the innermost object's member that it belongs to.
    key: Option<&'a str>,
}

fn tokens(json: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut rest, mut keys) = (json, Vec::new());
    std::iter::from_fn(move || {
        let mut escaped = false;
        let closes = |next: char| {
            let was_escaped = std::mem::replace(&mut escaped, false);
            escaped = next == '\\' && !was_escaped;
            next == '"' && !was_escaped
        };
        let length = match rest.chars().next()? {
            '"' => rest[1..].find(closes).map(|end| end + 2),
            '-' | '0'..='9' => rest.find(|next: char| !matches!(next, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')),
            other => Some(other.len_utf8()),
        };
        let text;
        (text, rest) = rest.split_at(length.unwrap_or(rest.len()));
        if text == "}" {
            keys.pop();
        } else if let (true, Some(key)) = (text.starts_with('"') && rest.trim_start().starts_with(':'), keys.last_mut())
        {
            *key = Some(text.trim_matches('"'));
        }
        let key = keys.last().copied().flatten();
        keys.extend((text == "{").then_some(None));
        Some(Token { text, key })
    })
}

/// The key of the value that ends at or after this byte.
pub fn key_at(json: &str, offset: usize) -> Option<&str> {
    let mut end = 0;
    let reaches = |token: &Token<'_>| {
        end += token.text.len();
        end >= offset
    };
    tokens(json).find(reaches)?.key
}

/// A filter's value that a double could change becomes text, which keeps its digits until its column's type is known.
/// Any other number is a count or a position, which data frames and JavaScript may write as `100.0` or `1e6`.
pub fn exact(json: &str) -> String {
    let mut exact = String::with_capacity(json.len());
    for Token { text, key } in tokens(json) {
        let is_number = text.starts_with(|first: char| matches!(first, '-' | '0'..='9'));
        if !is_number || text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() {
            exact.push_str(text);
        } else if key == Some("value") {
            exact.extend(["\"", text, "\""]);
        } else {
            exact.push_str(whole(text).map(|count| count.to_string()).as_deref().unwrap_or(text));
        }
    }
    exact
}

fn whole(text: &str) -> Option<u64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let zeros = exponent.parse::<u32>().ok()?.checked_sub(fraction.len() as u32)?;
    format!("{whole}{fraction}").parse::<u64>().ok()?.checked_mul(10_u64.checked_pow(zeros)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_a_double_could_change_are_quoted() {
        let json = r#"{"value": ["1.5\"2.5\\", 1.5, -2e-3, -7, 18446744073709551615, 18446744073709551616, true]}"#;
        let quoted =
            r#"{"value": ["1.5\"2.5\\", "1.5", "-2e-3", -7, 18446744073709551615, "18446744073709551616", true]}"#;
        assert_eq!(exact(json), quoted);
    }

    #[test]
    fn whole_counts_may_be_written_as_floats() {
        let json = r#"{"filter": {"value": 1.0}, "rows": [100.0, 1.5e+3, 9007199254740993.0, 2.5, -1.0, 1e30]}"#;
        assert_eq!(
            exact(json),
            r#"{"filter": {"value": "1.0"}, "rows": [100, 1500, 9007199254740993, 2.5, -1.0, 1e30]}"#
        );
    }
}
