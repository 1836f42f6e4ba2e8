//! Regular expressions and ILIKE, for patterns that are constant.

use arrow::datatypes::DataType::{BinaryView, Boolean, Utf8View};
use bytes::Bytes;
use datafusion::logical_expr::Operator as Sql;
use pagescan_format::value::Value;
use pagescan_protocol::expr::automaton::{self, Automaton};
use pagescan_protocol::expr::{Expr, Scalar, captures};

use super::build::call;
use super::{Call, Translate};

pub fn by_operator(operator: Sql) -> Option<Translate> {
    Some(match operator {
        Sql::RegexMatch => |own| matches(own, own.constant_text(1)?),
        Sql::RegexIMatch => |own| matches(own, &format!("(?i){}", own.constant_text(1)?)),
        Sql::RegexNotMatch => |own| Some(Expr::Not(by_operator(Sql::RegexMatch)?(own)?.into())),
        Sql::RegexNotIMatch => |own| Some(Expr::Not(by_operator(Sql::RegexIMatch)?(own)?.into())),
        _ => return None,
    })
}

pub fn by_name(name: &str) -> Option<Translate> {
    Some(match name {
        "regexp_like" => |own| matches(own, &with_flags(own.constant_text(1)?, flags(own, 2)?)),
        "regexp_replace" => replace,
        _ => return None,
    })
}

fn flags<'a>(own: &'a Call<'_>, at: usize) -> Option<&'a str> {
    if own.arguments.len() > at { own.constant_text(at).filter(|flags| !flags.is_empty()) } else { Some("") }
}

fn with_flags(pattern: &str, flags: &str) -> String {
    if flags.is_empty() { pattern.to_owned() } else { format!("(?{flags}){pattern}") }
}

fn binary(bytes: Bytes) -> Expr {
    Expr::Literal(Some(Value::Bytes(bytes)), BinaryView)
}

fn table(automaton: Automaton) -> Expr {
    binary(automaton.table)
}

fn matches(own: &Call<'_>, pattern: &str) -> Option<Expr> {
    Some(call(Scalar::Matches, [own.of_type(0, &Utf8View)?, table(automaton::forward(pattern)?)], Boolean))
}

fn replace(own: &Call<'_>) -> Option<Expr> {
    let (template, flags) = (captures::template(&with_dollars(own.constant_text(2)?)?)?, flags(own, 3)?);
    let (pattern, has_groups) =
        (with_flags(own.constant_text(1)?, &flags.replace('g', "")), captures::has_groups(&template));
    let arguments = [
        own.of_type(0, &Utf8View)?,
        table(automaton::forward(&pattern).filter(|forward| !forward.matches_empty_text)?),
        table(automaton::backward(&pattern)?),
        binary(template.into()),
        if has_groups { table(automaton::groups(&pattern)?) } else { binary(Bytes::new()) },
    ];
    Some(call(Scalar::ReplaceMatches { all: flags.contains('g'), has_groups }, arguments, Utf8View))
}

/// The engine takes a number after one or two backslashes for a group, in the digits of any script.
fn with_dollars(replacement: &str) -> Option<String> {
    let (mut written, mut rest) = (String::new(), replacement);
    while let Some((before, after)) = rest.split_once('\\') {
        let number = after.strip_prefix('\\').unwrap_or(after);
        let (digits, more) = number.split_at(number.find(|own: char| !own.is_numeric()).unwrap_or(number.len()));
        (written, rest) = match digits {
            "" => (written + before + "\\", after),
            _ if digits.is_ascii() => (written + before + "${" + digits + "}", more),
            _ => return None,
        };
    }
    Some(written + rest)
}

/// Case is folded as by a regular expression, which is also how Arrow does it.
pub fn ilike(own: &Call<'_>) -> Option<Expr> {
    let (mut letters, mut parts) = (own.constant_text(1)?.chars(), Vec::new());
    while let Some(letter) = letters.next() {
        parts.push(match letter {
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            '\\' => regex_syntax::escape(&letters.next().unwrap_or(letter).to_string()),
            _ => regex_syntax::escape(&letter.to_string()),
        });
    }
    let is_open = |part: &&String| *part == ".*";
    let first = parts.iter().take_while(is_open).count();
    let end = parts.len() - parts[first..].iter().rev().take_while(is_open).count();
    let (start, stop) =
        (if first == 0 { "^" } else { "" }, if parts.last().is_some_and(|last| is_open(&last)) { "" } else { "$" });
    matches(own, &format!("(?is){start}{}{stop}", parts[first..end].concat()))
}
