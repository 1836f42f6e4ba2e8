//! From a statement's text to its logical plan.

mod allowed;
mod context;
mod length;
mod names;
mod refused;
mod respell;
mod show;
pub mod syntax;
mod walk;
mod wildcard;
mod windows;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

pub use self::allowed::check_allowed;
use self::context::Context;
pub use self::names::dotted_name;
use crate::{indexing, limits, table, values, workarounds};

pub async fn plan(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    if let Some(plan) = indexing::plan(state, sql).await? {
        return Ok(plan);
    }
    let mut statement = limits::parse(state, sql)?;
    let written = view_definition(&statement);
    windows::inline(&mut statement)?;
    refused::check(state, &mut statement)?;
    respell::apply(&mut statement)?;
    table::note_quoted_paths(&statement);
    let context = Context::open(state, &statement).await?;
    if let Some(plan) = show::plan(&context, &statement)? {
        return Ok(plan);
    }
    names::resolve(&context, &mut statement)?;
    let planner = |statement| wildcard::plan(&context, statement).and_then(workarounds::in_view);
    let mut plan = values::plan(statement, planner)?;
    if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
        view.definition = written;
    }
    Ok(plan)
}

/// The engine would keep the statement as it is after the changes above.
fn view_definition(statement: &Statement) -> Option<String> {
    let is_view = matches!(statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::CreateView(_)));
    is_view.then(|| statement.to_string())
}
