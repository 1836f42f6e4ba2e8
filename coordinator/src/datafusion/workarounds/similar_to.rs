//! DataFusion takes the pattern of `SIMILAR TO` for a regular expression that may match anywhere, and refuses `ESCAPE`.
//! In SQL the pattern must match the whole text, `%` and `_` are as in `LIKE`, and a dot is a dot.
//!
//! ```text
//! SELECT 'abc' SIMILAR TO 'a%', 'abc' SIMILAR TO 'b'
//!   DataFusion: false, true
//!   right:      true, false
//! ```
//!
//! Here the pattern is translated to the regular expression that it means.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/22263>

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};

use crate::datafusion::rules::rewrite::Rewrite;

pub const RULE: Rewrite =
    Rewrite { name: "similar_to", wanted: |expr| matches!(expr, Expr::SimilarTo(_)), change: as_regex };

fn as_regex(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::SimilarTo(Like { negated, expr: text, pattern, escape_char, case_insensitive: _ }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let regex = match pattern.as_literal().map(|value| (value, value.try_as_str())) {
        Some((_, Some(Some(pattern)))) => Some(translate(pattern, escape_char.unwrap_or('\\'))?),
        Some((value, _)) if value.is_null() => None,
        _ => return not_impl_err!("SIMILAR TO needs a string as its pattern; ~ takes any regular expression"),
    };
    let op = if negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
    Ok(Transformed::yes(binary_expr(*text, op, lit(ScalarValue::Utf8(regex)))))
}

fn translate(pattern: &str, escape: char) -> Result<String> {
    let (mut regex, mut characters) = (String::from("(?s)^(?:"), pattern.chars().peekable());
    let plain = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    // How many square brackets are open, as two are in `[[:alpha:]]`, and how many round ones.
    let (mut square, mut round) = (0, 0_usize);
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape => match characters.next() {
                Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => regex.extend(['\\', class]),
                Some(other) => regex.push_str(&plain(other)),
                None => return plan_err!("the pattern of SIMILAR TO ends in its escape character"),
            },
            '[' if square == 0 || characters.peek() == Some(&':') => {
                square += 1;
                regex.push('[');
                regex.extend(characters.next_if_eq(&'^'));
                regex.extend(characters.next_if_eq(&']').map(plain));
            }
            ']' if square > 0 => {
                square -= 1;
                regex.push(']');
            }
            '\\' | '[' | ']' | '&' | '~' | '.' | '^' | '$' => regex.push_str(&plain(character)),
            _ if square > 0 => regex.push(character),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => {
                round += 1;
                regex.push_str("(?:");
            }
            ')' if round == 0 => return plan_err!("the pattern of SIMILAR TO closes a bracket that is not open"),
            _ => {
                round -= usize::from(character == ')');
                regex.push(character);
            }
        }
    }
    Ok(regex + ")$")
}
