//! DataFusion answers some correlated subqueries wrongly. It runs one as a join, by lifting its conditions on the outer
//! row to the top, and it lifts them over operators whose result that changes. A window then sees the rows of every
//! outer row, a `LIMIT` or `OFFSET` is dropped, an aggregate of no rows goes missing, and an outer join pads the wrong
//! rows.
//!
//! ```text
//! o.k is 1, 2 and i.k is 1, 1, 2
//! SELECT k FROM o WHERE EXISTS (SELECT 1 FROM i WHERE i.k = o.k OFFSET 1)
//!   DataFusion: 1, 2
//!   right:      1
//! ```
//!
//! Here those subqueries are refused, with advice. So are those that DataFusion cannot make a join of, such as one with
//! a `UNION`, since its own error does not say what to change.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/25283> (`OFFSET`)
//! - <https://github.com/apache/datafusion/issues/25519> (grouping sets)

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, JoinType, LogicalPlan, Operator};

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Exists,
    In,
    /// As a value, or in a lateral join.
    Rows,
}

pub fn check(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| {
        for input in node.inputs() {
            if let LogicalPlan::Subquery(lateral) = input {
                subquery(&lateral.subquery, Use::Rows)?;
            }
        }
        node.apply_expressions(|expr| {
            expr.apply(|part| match part {
                Expr::Exists(exists) => subquery(&exists.subquery.subquery, Use::Exists),
                Expr::InSubquery(within) => subquery(&within.subquery.subquery, Use::In),
                Expr::ScalarSubquery(scalar) => subquery(&scalar.subquery, Use::Rows),
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    })?;
    Ok(plan)
}

/// Whether a condition on the outer row uses this column of the subquery's own.
pub fn compares(plan: &LogicalPlan, column: &Column) -> bool {
    any_node(
        plan,
        |node| matches!(node, LogicalPlan::Filter(filter) if filter.predicate.contains_outer() && filter.predicate.column_refs().contains(column)),
    )
}

/// A lateral subquery within the plan is checked on its own.
fn any_node(plan: &LogicalPlan, wanted: impl Fn(&LogicalPlan) -> bool) -> bool {
    let search = plan.apply(|node| {
        Ok(match node {
            LogicalPlan::Subquery(_) => TreeNodeRecursion::Jump,
            _ if wanted(node) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    });
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

pub fn is_correlated(plan: &LogicalPlan) -> bool {
    any_node(plan, LogicalPlan::contains_outer_reference)
}

/// Whether the node has a condition on the outer row that cannot become a key to group by.
fn is_loosely_tied(node: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = node else { return false };
    split_conjunction(&filter.predicate).into_iter().filter(|part| part.contains_outer()).any(|part| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            left.any_column_refs() && right.any_column_refs()
        }
        // The optimizer may yet find the equality that these have in common.
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => false,
        _ => true,
    })
}

fn subquery(top: &LogicalPlan, used: Use) -> Result<TreeNodeRecursion> {
    // Each node comes with whether only columns are picked above it.
    let mut nodes = vec![(top, true)];
    while let Some((node, projected)) = nodes.pop() {
        let below = Vec::from_iter(node.inputs().into_iter().map(is_correlated));
        if !below.contains(&true) || matches!(node, LogicalPlan::Subquery(_)) {
            continue;
        }
        let unsupported = match node {
            LogicalPlan::Window(_) => Some("a window function, EXCEPT ALL or INTERSECT ALL"),
            LogicalPlan::Distinct(Distinct::On(_)) => Some("DISTINCT ON"),
            LogicalPlan::Union(_) => Some("UNION"),
            LogicalPlan::Limit(limit) if !(used == Use::Exists && projected && limit.skip.is_none()) => {
                Some("LIMIT or OFFSET")
            }
            LogicalPlan::Aggregate(all) if all.group_expr.is_empty() && !(used == Use::Rows && projected) => {
                Some("such use of an aggregate without GROUP BY")
            }
            LogicalPlan::Aggregate(groups) if matches!(groups.group_expr[..], [Expr::GroupingSet(_), ..]) => {
                Some("ROLLUP, CUBE or GROUPING SETS")
            }
            LogicalPlan::Aggregate(groups) if !groups.aggr_expr.is_empty() && any_node(node, is_loosely_tied) => {
                return not_impl_err!(
                    "a subquery with an aggregate can be tied to the outer query only by `column = outer value`; write it as a join"
                );
            }
            LogicalPlan::Join(join) => {
                let kept = match join.join_type {
                    JoinType::Inner => true,
                    JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => !below[1],
                    JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => !below[0],
                    JoinType::Full => false,
                };
                let limited =
                    used == Use::Exists && any_node(&join.right, |node| matches!(node, LogicalPlan::Limit(_)));
                (!kept || limited).then_some("such a join or set operation")
            }
            _ => None,
        };
        if let Some(unsupported) = unsupported {
            return not_impl_err!(
                "{unsupported} is not supported above a subquery's condition on the outer query; write the subquery as a join"
            );
        }
        let picks_columns =
            matches!(node, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Distinct(_));
        nodes.extend(node.inputs().into_iter().map(|input| (input, projected && picks_columns)));
    }
    Ok(TreeNodeRecursion::Continue)
}
