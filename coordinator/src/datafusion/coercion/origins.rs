//! Follows a column down a plan, to the expressions that give its values.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan};

/// An expression, and the plan whose columns it names, if it can name any.
pub type Origin<'a> = (&'a Expr, Option<&'a LogicalPlan>);

/// `None` if some of the values are stored ones, or come by a way that is not followed.
pub fn of_named<'a>(column: &Column, inputs: &[&'a LogicalPlan]) -> Option<Vec<Origin<'a>>> {
    inputs.iter().find_map(|input| of(input, input.schema().maybe_index_of_column(column)?))
}

pub fn of(mut plan: &LogicalPlan, mut at: usize) -> Option<Vec<Origin<'_>>> {
    loop {
        let inputs = plan.inputs();
        let beyond_first = inputs.first().and_then(|first| at.checked_sub(first.schema().fields().len()));
        let expr = match (plan, beyond_first) {
            (LogicalPlan::Values(list), _) => {
                return list.values.iter().map(|row| Some((row.get(at)?, None))).collect();
            }
            (LogicalPlan::Union(_), _) => {
                return Some(inputs.into_iter().map(|input| of(input, at)).collect::<Option<Vec<_>>>()?.concat());
            }
            (LogicalPlan::Projection(projection), _) => projection.expr.get(at)?,
            (LogicalPlan::Window(window), Some(added)) => window.window_expr.get(added)?,
            (LogicalPlan::Aggregate(groups), _) => match (groups.aggr_expr.len() + at)
                .checked_sub(groups.schema.fields().len())
            {
                Some(aggregate) => groups.aggr_expr.get(aggregate)?,
                None => groups.group_expr.get(at).filter(|_| !matches!(groups.group_expr[0], Expr::GroupingSet(_)))?,
            },
            (LogicalPlan::Join(join), _)
                if !matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark) =>
            {
                (plan, at) = (inputs[usize::from(beyond_first.is_some())], beyond_first.unwrap_or(at));
                continue;
            }
            (LogicalPlan::Unnest(unnest), _) => {
                (plan, at) = (inputs[0], *unnest.dependency_indices.get(at)?);
                continue;
            }
            (
                LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Filter(_)
                | LogicalPlan::Sort(_)
                | LogicalPlan::Limit(_)
                | LogicalPlan::Window(_)
                | LogicalPlan::Distinct(Distinct::All(_)),
                _,
            ) => {
                plan = inputs[0];
                continue;
            }
            _ => return None,
        };
        plan = inputs[0];
        match expr {
            Expr::Column(column) => at = plan.schema().maybe_index_of_column(column)?,
            _ => return Some(vec![(expr, Some(plan))]),
        }
    }
}
