//! A `WITH` query has the same rows wherever it is named, even if chance picks them. Otherwise this would lose some rows,
//! and repeat others:
//!
//! ```text
//! WITH t AS (SELECT *, random() AS r FROM samples)
//! SELECT 'train', * FROM t WHERE r < 0.8 UNION ALL SELECT 'test', * FROM t WHERE r >= 0.8
//! ```
//!
//! Equal subqueries that were written twice are another matter, so the copies are found by their name.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Distinct, LogicalPlan, SubqueryAlias};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{Query, VisitorMut};

use super::copies::holds;
use super::mark::Mark;
use crate::datafusion::ast::walk::{self, Flow};
use crate::datafusion::limits::checkpoint;

/// The names that a statement's `WITH` clauses give, and how often.
#[derive(Default)]
pub struct WithNames(HashMap<String, usize>);

impl VisitorMut for WithNames {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            *self.0.entry(IdentNormalizer::default().normalize(table.alias.name.clone())).or_default() += 1;
        }
        Flow::Continue(())
    }
}

/// Whether two runs may give other rows.
fn is_left_to_chance(plan: &LogicalPlan) -> bool {
    holds(plan, &mut |node| {
        matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Distinct(Distinct::On(_)))
            || node.expressions().iter().any(|expr| expr.is_volatile())
    })
}

/// Whether its rows are meant to change, with those of a query around it or with each round of a recursion.
fn depends_on_its_place(plan: &LogicalPlan) -> bool {
    let is_round = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>()))
    };
    !plan.all_out_ref_exprs().is_empty()
        || (holds(plan, &mut { is_round }) && !holds(plan, &mut |node| matches!(node, LogicalPlan::RecursiveQuery(_))))
}

impl WithNames {
    pub fn of(statement: &mut Statement) -> Result<Self> {
        let mut names = Self::default();
        walk::statement(statement, &mut names).map(|()| names)
    }

    /// Marks the copies of those that are left to chance. `plan` is as the engine has made it from that statement.
    pub fn mark(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.0.is_empty() {
            return Ok(plan);
        }
        let mut copies = HashMap::<SubqueryAlias, usize>::new();
        plan.apply_with_subqueries(|node| {
            checkpoint();
            if let LogicalPlan::SubqueryAlias(own) = node
                && self.0.contains_key(own.alias.table())
            {
                *copies.entry(own.clone()).or_default() += 1;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // Where several queries have one name, there may be a copy of each.
        copies.retain(|own, count| {
            *count > self.0[own.alias.table()] && is_left_to_chance(&own.input) && !depends_on_its_place(&own.input)
        });
        let numbers = HashMap::<_, u128>::from_iter(copies.into_keys().map(|own| (own, rand::random())));
        if numbers.is_empty() {
            return Ok(plan);
        }
        let marked = plan.transform_down_with_subqueries(|node| {
            checkpoint();
            let LogicalPlan::SubqueryAlias(own) = &node else { return Ok(Transformed::no(node)) };
            let Some(&number) = numbers.get(own) else { return Ok(Transformed::no(node)) };
            let input = Arc::new(Mark::required(number, (*own.input).clone()));
            Ok(Transformed::yes(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(input, own.alias.clone())?)))
        });
        Ok(marked?.data)
    }
}
