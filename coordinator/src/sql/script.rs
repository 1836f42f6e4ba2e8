//! Splits a script into its statements.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The statements that end in a semicolon, and the text after the last of them. Blank ones are left out.
/// Text that cannot be split, such as an open quote, stays whole, for the parser to complain of.
pub fn split_script(script: &str) -> (Vec<&str>, Option<&str>) {
    let Ok(tokens) = Tokenizer::new(&GenericDialect, script).tokenize_with_location() else {
        return (Vec::new(), Some(script));
    };
    let (mut line, mut column) = (1, 0);
    let mut places = script.char_indices().map(|(offset, character)| {
        column += 1;
        let place = (line, column, offset);
        if character == '\n' {
            (line, column) = (line + 1, 0);
        }
        place
    });
    let (mut statements, mut start, mut blank) = (Vec::new(), 0, true);
    for token in tokens {
        match token.token {
            Token::Whitespace(_) => {}
            Token::SemiColon => {
                let at = token.span.start;
                let Some((.., end)) = places.find(|&(line, column, _)| (line, column) == (at.line, at.column)) else {
                    break;
                };
                statements.extend((!blank).then(|| &script[start..end]));
                (start, blank) = (end + 1, true);
            }
            _ => blank = false,
        }
    }
    (statements, (!blank).then(|| &script[start..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_semicolons_split() {
        let script = "select 'é;';; -- ;\nselect \";\" /* ; */;\n select 3";
        assert_eq!(split_script(script), (vec!["select 'é;'", " -- ;\nselect \";\" /* ; */"], Some("\n select 3")));
        assert_eq!(split_script("select 1; -- done"), (vec!["select 1"], None));
        assert_eq!(split_script("select 1; select 'a;"), (vec![], Some("select 1; select 'a;")));
    }
}
