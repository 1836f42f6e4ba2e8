//! From a statement's text to its logical plan.

mod allowed;
mod context;
pub mod create_index;
pub mod ddl;
mod length;
mod names;
pub mod parameters;
mod refused;
mod respell;
pub mod script;
mod show;
pub mod struct_fields;
mod wildcard;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

pub use self::allowed::check_allowed;
use self::context::Context;
pub use self::names::dotted_name;
use crate::datafusion::{coercion, limits, workarounds};
use crate::{indexing, table};

pub async fn plan(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    if let Some(plan) = indexing::plan(state, sql).await? {
        return Ok(plan);
    }
    let mut statement = limits::parse(state, sql)?;
    let written = view_definition(&statement);
    crate::datafusion::workarounds::named_windows::inline(&mut statement)?;
    refused::check(state, &mut statement)?;
    respell::apply(&mut statement)?;
    table::note_quoted_paths(&statement);
    let context = Context::open(state, &statement).await?;
    if let Some(plan) = show::plan(&context, &statement)? {
        return Ok(plan);
    }
    names::resolve(&context, &mut statement)?;
    let planner = |statement| wildcard::plan(&context, statement).and_then(workarounds::in_view);
    let mut plan = coercion::plan(statement, planner)?;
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
