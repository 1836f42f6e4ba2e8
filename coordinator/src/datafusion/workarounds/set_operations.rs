//! DataFusion's `EXCEPT ALL` and `INTERSECT ALL` do not count duplicates. It plans them as anti and semi joins on all
//! columns, so one row on the right removes, or keeps, every copy on the left.
//!
//! ```text
//! VALUES (1), (1), (1), (2) EXCEPT ALL VALUES (1)
//!   DataFusion: 2
//!   right:      1, 1, 2
//! ```
//!
//! Here each side numbers the copies of a row, and the number is a key of the join too.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/12956> (`EXCEPT ALL`)
//! - <https://github.com/apache/datafusion/issues/12955> (`INTERSECT ALL`)

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Projection,
};

const COPIES: [&str; 2] = ["__left_copy", "__right_copy"];

pub fn count_duplicates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mend = |node| match node {
        LogicalPlan::Join(join) if keeps_duplicates(&join) => by_copy(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(mend)?.data)
}

/// Only set operations match null with null before the plan is optimized. Without `ALL`, their left is made distinct.
fn keeps_duplicates(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
        && !join.schema.has_column_with_unqualified_name(COPIES[0])
}

fn numbered(side: Arc<LogicalPlan>, name: &str) -> Result<Arc<LogicalPlan>> {
    let copy = row_number().partition_by(side.schema().iter().map(Expr::from).collect()).build()?;
    LogicalPlanBuilder::from(side).window([copy.alias(name)])?.build().map(Arc::new)
}

fn by_copy(join: Join) -> Result<LogicalPlan> {
    let Join { left, right, mut on, filter, join_type, join_constraint, schema, null_equality, null_aware } = join;
    let (left, right) = (numbered(left, COPIES[0])?, numbered(right, COPIES[1])?);
    on.push(COPIES.map(|name| Expr::Column(Column::from_name(name))).into());
    let join = Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware)?;
    Ok(LogicalPlan::Projection(Projection::new_from_schema(Arc::new(LogicalPlan::Join(join)), schema)))
}
