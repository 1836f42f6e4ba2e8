//! From a statement's text to its logical plan.

mod allowed;
mod wildcard;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub use self::allowed::check_allowed;
use crate::{indexing, limits};

pub async fn plan(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    if let Some(plan) = indexing::plan(state, sql).await? {
        return Ok(plan);
    }
    wildcard::plan(state, limits::parse(state, sql)?).await
}
