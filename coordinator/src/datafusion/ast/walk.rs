//! Takes one of the parser's visitors over any of the engine's statements.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{VisitMut, VisitorMut};

pub type Flow = ControlFlow<DataFusionError>;

pub fn flow(result: Result<()>) -> Flow {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub fn part(part: &mut impl VisitMut, visitor: &mut impl VisitorMut<Break = DataFusionError>) -> Result<()> {
    part.visit(visitor).break_value().map_or(Ok(()), Err)
}

pub fn statement(whole: &mut Statement, visitor: &mut impl VisitorMut<Break = DataFusionError>) -> Result<()> {
    match whole {
        Statement::Statement(inner) => part(inner, visitor),
        Statement::Explain(explain) => statement(&mut explain.statement, visitor),
        Statement::CreateExternalTable(_) | Statement::CopyTo(_) | Statement::Reset(_) => Ok(()),
    }
}
