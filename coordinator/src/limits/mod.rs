//! Refuses a statement that would take the planner too long, or too deep, before it is parsed.

use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use pagescan_shared::{Error, Result};

/// The longest statement or job.
pub const REQUEST_BYTES: usize = 16 << 20;
/// A chain of operators becomes a tree as deep as it is long, and the planner's time grows with its square.
pub const MOST_CHAINED: usize = 2000;

pub fn parse(state: &SessionState, sql: &str) -> datafusion::common::Result<Statement> {
    state.sql_to_statement(sql, &state.config().options().sql_parser.dialect)
}

pub fn check(sql: &str) -> Result<()> {
    if sql.len() <= MOST_CHAINED {
        return Ok(());
    }
    // The parser has the better message for text that does not even split into tokens.
    let Ok(tokens) = Tokenizer::new(&GenericDialect, sql).tokenize() else { return Ok(()) };
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for token in tokens {
        match token {
            Token::LParen | Token::LBracket => outer.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.within = level.within.max(inner.deepest);
                level.operators += usize::from(token == Token::RBracket);
            }
            Token::Comma => (level.connectives, level.operators) = (0, 0),
            Token::Word(word) => match word.keyword {
                Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::JOIN => {
                    (level.relations, level.connectives, level.operators) = (level.relations + 1, 0, 0);
                }
                Keyword::AND | Keyword::OR => (level.connectives, level.operators) = (level.connectives + 1, 0),
                Keyword::WHEN => (level.connectives, level.operators) = (0, 0),
                Keyword::IS | Keyword::LIKE | Keyword::ILIKE | Keyword::IN | Keyword::AT => level.operators += 1,
                _ => {}
            },
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => level.operators += 1,
        }
        level.deepest = level.deepest.max(level.relations + level.connectives + level.operators + level.within);
        if level.deepest > MOST_CHAINED {
            return Err(Error::invalid(format!(
                "the statement chains over {MOST_CHAINED} operators; an IN list can be far longer"
            )));
        }
    }
    Ok(())
}

/// The chains under way within one pair of brackets, from the loosest binding to the tightest.
#[derive(Default)]
struct Level {
    relations: usize,
    connectives: usize,
    operators: usize,
    /// The longest chain in brackets within these.
    within: usize,
    deepest: usize,
}
