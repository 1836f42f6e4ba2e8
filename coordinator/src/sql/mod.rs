//! From a statement's text to its logical plan.

mod allowed;
mod wildcard;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub use self::allowed::check_allowed;
use crate::{indexing, limits, values};

pub async fn plan(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    if let Some(plan) = indexing::plan(state, sql).await? {
        return Ok(plan);
    }
    values::plan(limits::parse(state, sql)?, |statement| wildcard::plan(state, statement)).await
}
