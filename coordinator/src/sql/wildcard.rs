//! Plans a plain `select *` without its list of columns, since DataFusion takes time with the square of their number.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{Limit, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::context::Context;

pub fn plan(context: &Context<'_>, mut statement: Statement) -> Result<LogicalPlan> {
    let Some(wildcard) = lone_wildcard(&mut statement) else { return context.plan(statement) };
    *wildcard = ast::SelectItem::UnnamedExpr(ast::Expr::value(ast::Value::Null));
    without_projection(&context.plan(statement)?)
}

/// A `*` that stands for every column of one table, and that no other clause could refer to.
fn lone_wildcard(statement: &mut Statement) -> Option<&mut ast::SelectItem> {
    let Statement::Statement(statement) = statement else { return None };
    let ast::Statement::Query(query) = &mut **statement else { return None };
    let ast::SetExpr::Select(select) = &mut *query.body else { return None };
    let plain = query.order_by.is_none()
        && query.pipe_operators.is_empty()
        && select.projection == [ast::SelectItem::Wildcard(Default::default())]
        && matches!(&select.from[..], [ast::TableWithJoins { relation: ast::TableFactor::Table { .. }, joins }] if joins.is_empty())
        && matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && select.distinct.is_none()
        && select.into.is_none()
        && select.having.is_none()
        && select.qualify.is_none()
        && select.distribute_by.is_empty();
    plain.then(|| &mut select.projection[0])
}

fn without_projection(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection) => Ok(LogicalPlan::clone(&projection.input)),
        LogicalPlan::Limit(limit) => {
            Ok(LogicalPlan::Limit(Limit { input: Arc::new(without_projection(&limit.input)?), ..limit.clone() }))
        }
        other => internal_err!("a plain query was planned as {}", other.display()),
    }
}
