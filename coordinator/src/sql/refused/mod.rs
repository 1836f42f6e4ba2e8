//! Refuses, by name, what the parser accepts and the engine's planner would drop in silence.
//!
//! Each struct is taken apart without `..`, so that a field that a later parser adds must be judged here. A field that
//! is bound to `_` is obeyed or refused by the planner, is handled by another module, or is only a way of writing.

mod functions;
mod queries;
mod statements;

use datafusion::common::{DataFusionError, Result, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Query, Select, TableFactor, VisitorMut};

use crate::datafusion::ast::walk::{self, Flow, flow};

pub fn check(state: &SessionState, statement: &mut Statement) -> Result<()> {
    statements::engine_statement(statement)?;
    walk::statement(statement, &mut Check { state, queries: 0, may_create: false })
}

/// Each clause is whether it is there, its name, and what to do about it.
fn refuse(clauses: &[(bool, &str, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, ..)| *present) {
        Some((_, name, advice)) => not_impl_err!("{name} is not supported; {advice}"),
        None => Ok(()),
    }
}

const LEAVE_OUT: &str = "leave it out";

struct Check<'a> {
    state: &'a SessionState,
    /// How many queries lie around what is being visited.
    queries: usize,
    /// Whether the statement is one plain select, which alone may have `INTO`.
    may_create: bool,
}

impl VisitorMut for Check<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        self.may_create = matches!(statement, ast::Statement::Query(query)
            if query.body.as_select().is_some() && query.pipe_operators.is_empty());
        flow(statements::statement(statement))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.queries += 1;
        flow(queries::query(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.queries -= 1;
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(queries::select(select, self.may_create && self.queries == 1))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        flow(queries::table(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        flow(functions::expr(self.state, expr))
    }
}
