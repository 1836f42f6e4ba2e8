//! The engine's optimizer repeats its rules until a whole pass changes nothing. For the plainest queries the first pass
//! does all there is to do, and the second is a good part of their time.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Leaves the session one pass, if the plan is a sort, a projection, an aggregate and a filter over one table, or some of
/// those in that order. A function may be rewritten into others, a step in each pass, so the plan must call none.
pub fn limit_for(plan: &LogicalPlan, state: &mut SessionState) -> Result<()> {
    let needs_more = |expr: &Expr| {
        expr.exists(|part| {
            Ok(!matches!(
                part,
                Expr::Column(_)
                    | Expr::Literal(..)
                    | Expr::Alias(_)
                    | Expr::BinaryExpr(_)
                    | Expr::Between(_)
                    | Expr::InList(_)
                    | Expr::Like(_)
                    | Expr::Cast(_)
                    | Expr::AggregateFunction(_)
            ))
        })
    };
    let mut above = 0;
    let walk = plan.apply(|node| {
        let rank = match node {
            LogicalPlan::Sort(_) => 1,
            LogicalPlan::Projection(_) => 2,
            LogicalPlan::Aggregate(_) => 3,
            LogicalPlan::Filter(_) => 4,
            LogicalPlan::TableScan(_) | LogicalPlan::EmptyRelation(_) => 5,
            _ => 0,
        };
        if rank <= std::mem::replace(&mut above, rank) {
            return Ok(TreeNodeRecursion::Stop);
        }
        node.apply_expressions(|expr| {
            Ok(if needs_more(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })
    })?;
    if walk != TreeNodeRecursion::Stop {
        state.config_mut().options_mut().optimizer.max_passes = 1;
    }
    Ok(())
}
