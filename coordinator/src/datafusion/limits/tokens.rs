//! Bounds what the parser can build from a statement's tokens, whatever they mean.
//!
//! A tree gets deeper only by brackets, by set operators, or along a run of tokens without a comma. So its depth is
//! below the longest such run, which tells how much stack is enough to build it, to look at it and to drop it.

use datafusion::common::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{MAX_CHAINED, MAX_NESTED, budget, refusal, too_long_a_chain};

const LONGEST_RUN: usize = 250_000;
/// What planning comes to hold for a token. A keyword or a bracket can open a large node of the tree.
const TOKEN_BYTES: usize = 300;
const OPENING_BYTES: usize = 1500;
const QUERY_BYTES: usize = 16 << 10;

pub struct Tokens {
    pub all: Vec<TokenWithSpan>,
    /// Without white space.
    pub count: usize,
    pub longest_run: usize,
}

/// What is under way within one pair of brackets.
#[derive(Default)]
struct Level {
    /// How deep it is. A type such as `int[][]` nests by brackets that follow each other.
    depth: usize,
    is_type: bool,
    set_operators: usize,
    run: usize,
    /// The longest run in brackets within these.
    within: usize,
    longest: usize,
}

impl Level {
    fn take_in(&mut self, inner: &Level) {
        self.within = self.within.max(inner.longest);
        self.longest = self.longest.max(self.set_operators + self.run + self.within);
    }
}

/// Counts the memory that `sql` will take as tokens, before anything splits it.
pub fn admit(sql: &str) -> Result<()> {
    let starts = sql.as_bytes().windows(2).filter(|pair| !pair.iter().all(u8::is_ascii_alphanumeric)).count();
    budget::take_memory(starts * size_of::<TokenWithSpan>())
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

pub fn split(sql: &str) -> Result<Tokens> {
    let all = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from)?;
    let tokens = || all.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    let too_deep = || refusal(format!("the statement nests over {MAX_NESTED} levels deep"));
    // The engine parses this one statement itself, by a recursion that neither counts nor asks the dialect.
    if tokens().filter(|token| keyword(token) == Keyword::EXPLAIN).count() > MAX_NESTED {
        return Err(too_deep());
    }
    let (mut outer, mut level, mut parser) = (Vec::new(), Level::default(), Parser::new(&GenericDialect));
    let (mut count, mut bytes, mut previous, mut closed) = (0, 0, &Token::EOF, 0);
    for token in tokens() {
        let is_type =
            *token == Token::Lt && matches!(keyword(previous), Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP);
        let opens = is_type || matches!(token, Token::LParen | Token::LBracket | Token::LBrace);
        let closes = match token {
            Token::RParen | Token::RBracket | Token::RBrace => 1,
            Token::Gt if level.is_type => 1,
            Token::ShiftRight if level.is_type => 2,
            _ => 0,
        };
        level.run = if *token == Token::Comma { 0 } else { level.run + 1 };
        level.set_operators += usize::from(parser.parse_set_operator(token).is_some());
        level.take_in(&Level::default());
        if opens {
            let follows = (previous, token) == (&Token::RBracket, &Token::LBracket);
            let depth = 1 + if follows { closed } else { level.depth };
            outer.push(std::mem::replace(&mut level, Level { depth, is_type, ..Level::default() }));
        }
        for _ in 0..closes {
            let Some(around) = outer.pop() else { break };
            let inner = std::mem::replace(&mut level, around);
            level.take_in(&inner);
            closed = inner.depth;
        }
        if level.depth > MAX_NESTED {
            return Err(too_deep());
        }
        // The word EXCEPT may also follow a `*`.
        if level.set_operators > 2 * MAX_CHAINED {
            return Err(refusal(too_long_a_chain()));
        }
        bytes += match keyword(token) {
            Keyword::SELECT | Keyword::VALUES | Keyword::FROM | Keyword::TABLE => QUERY_BYTES,
            Keyword::NoKeyword | Keyword::NULL | Keyword::TRUE | Keyword::FALSE if !opens => TOKEN_BYTES,
            _ => OPENING_BYTES,
        };
        (count, previous) = (count + 1, token);
    }
    while let Some(mut around) = outer.pop() {
        around.take_in(&level);
        level = around;
    }
    if level.longest > LONGEST_RUN {
        return Err(refusal(format!(
            "the statement chains over {LONGEST_RUN} words and signs without a comma; an IN list can be far longer"
        )));
    }
    budget::take_memory(bytes)?;
    Ok(Tokens { all, count, longest_run: level.longest })
}
