//! Takes one of the parser's visitors over any of the engine's statements.
//!
//! The parser's walk is generic, and compiles to about 5,000 functions for each type of visitor. So every visitor goes
//! through [`part`], which hides its type.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};

pub type Flow = ControlFlow<DataFusionError>;

pub fn flow(result: Result<()>) -> Flow {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

type Visitor<'a> = dyn VisitorMut<Break = DataFusionError> + 'a;

struct Erased<'a, 'b>(&'a mut Visitor<'b>);

macro_rules! forward {
    ($($node:ident: $($hook:ident),+;)+) => {
        $($(fn $hook(&mut self, node: &mut ast::$node) -> Flow {
            self.0.$hook(node)
        })+)+
    };
}

#[deny(clippy::missing_trait_methods)]
impl VisitorMut for Erased<'_, '_> {
    type Break = DataFusionError;

    forward! {
        Statement: pre_visit_statement, post_visit_statement;
        Query: pre_visit_query, post_visit_query;
        Select: pre_visit_select, post_visit_select;
        TableFactor: pre_visit_table_factor, post_visit_table_factor;
        ObjectName: pre_visit_relation, post_visit_relation;
        Expr: pre_visit_expr, post_visit_expr;
        ValueWithSpan: pre_visit_value, post_visit_value;
    }
}

pub fn part(part: &mut impl VisitMut, visitor: &mut Visitor<'_>) -> Result<()> {
    part.visit(&mut Erased(visitor)).break_value().map_or(Ok(()), Err)
}

pub fn statement(whole: &mut Statement, visitor: &mut Visitor<'_>) -> Result<()> {
    match whole {
        Statement::Statement(inner) => part(inner, visitor),
        Statement::Explain(explain) => statement(&mut explain.statement, visitor),
        Statement::CreateExternalTable(_) | Statement::CopyTo(_) | Statement::Reset(_) => Ok(()),
    }
}
