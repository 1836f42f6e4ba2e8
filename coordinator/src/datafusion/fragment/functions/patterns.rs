//! Regular expressions and ILIKE, for patterns that are constant.

use arrow::datatypes::DataType::{BinaryView, Boolean, Utf8View};
use datafusion::logical_expr::Operator as Sql;
use pagescan_format::value::Value;
use pagescan_protocol::expr::automaton::{self, Automaton};
use pagescan_protocol::expr::{Expr, Scalar};

use super::build::{call, text};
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

fn table(automaton: Automaton) -> Expr {
    Expr::Literal(Some(Value::Bytes(automaton.table)), BinaryView)
}

fn matches(own: &Call<'_>, pattern: &str) -> Option<Expr> {
    Some(call(Scalar::Matches, [own.of_type(0, &Utf8View)?, table(automaton::forward(pattern)?)], Boolean))
}

/// An automaton finds no groups, so the replacement must be plain text.
fn replace(own: &Call<'_>) -> Option<Expr> {
    let (fresh, flags) = (own.constant_text(2).filter(|fresh| !fresh.contains(['\\', '$']))?, flags(own, 3)?);
    let pattern = with_flags(own.constant_text(1)?, &flags.replace('g', ""));
    let forward = automaton::forward(&pattern).filter(|forward| !forward.matches_empty_text)?;
    let arguments = [own.of_type(0, &Utf8View)?, table(forward), table(automaton::backward(&pattern)?), text(fresh)];
    Some(call(Scalar::ReplaceMatches { all: flags.contains('g') }, arguments, Utf8View))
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
