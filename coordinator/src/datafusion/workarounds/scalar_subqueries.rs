//! DataFusion has two faults with subqueries that give one row at most.
//!
//! It takes a subquery's value to be as nullable as its column, though a subquery without rows gives null too. Here the
//! column is made nullable.
//!
//! ```text
//! SELECT (SELECT 1 WHERE false) IS NULL
//!   DataFusion: false
//!   right:      true
//! ```
//!
//! A correlated aggregate without `GROUP BY` has a row even where nothing matches the outer row, but the join that it
//! becomes finds none. This is known as the count bug. DataFusion makes up for it only where the subquery is used as a
//! value, and not if that value is constant. It can also ignore the subquery's `HAVING`.
//!
//! ```text
//! SELECT k FROM o WHERE 0 IN (SELECT count(*) FROM i WHERE i.k = o.k)
//!   DataFusion: no rows
//!   right:      each k that i lacks
//! ```
//!
//! Here each aggregate becomes a subquery of its own, and the rest is computed outside:
//!
//! ```text
//! (SELECT sum(x) + 1 FROM t WHERE k = outer.k HAVING count(*) < 3)
//! CASE WHEN (SELECT count(*) FROM ...) < 3 THEN (SELECT sum(x) FROM ...) + 1 END
//! ```
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/24513> (nullability)
//! - <https://github.com/apache/datafusion/issues/24960> (the count bug)

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Projection, Subquery, scalar_subquery, try_cast, when,
};

/// A correlated aggregate without `GROUP BY`.
pub struct OneRow<'a> {
    projection: &'a Projection,
    having: Option<&'a Expr>,
    aggregate: &'a Aggregate,
}

impl<'a> OneRow<'a> {
    pub fn of(subquery: &'a Subquery) -> Option<Self> {
        let LogicalPlan::Projection(projection) = &*subquery.subquery else { return None };
        let (having, below) = match &*projection.input {
            LogicalPlan::Filter(filter) => (Some(&filter.predicate), &*filter.input),
            other => (None, other),
        };
        let LogicalPlan::Aggregate(aggregate) = below else { return None };
        let is_one = aggregate.group_expr.is_empty() && !subquery.outer_ref_columns.is_empty();
        is_one.then_some(Self { projection, having, aggregate })
    }

    /// Whether `HAVING` keeps the row, if there is a `HAVING`.
    pub fn is_kept(&self) -> Result<Option<Expr>> {
        self.having.map(|having| self.outside(having).map(Expr::is_true)).transpose()
    }

    pub fn value(&self) -> Result<Expr> {
        self.outside(&self.projection.expr[0].clone().unalias_nested().data)
    }

    fn outside(&self, expr: &Expr) -> Result<Expr> {
        let each = |part| match part {
            Expr::Column(column) => {
                let call = self.aggregate.aggr_expr[self.aggregate.schema.index_of_column(&column)?].clone();
                let alone =
                    LogicalPlanBuilder::from(self.aggregate.input.clone()).aggregate([] as [Expr; 0], [call])?;
                Ok(Transformed::yes(scalar_subquery(Arc::new(alone.build()?))))
            }
            Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(Expr::Column(column))),
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.clone().transform_up(each)?.data)
    }
}

pub fn value(subquery: Subquery) -> Result<Expr> {
    let uses = |row: &OneRow<'_>| {
        let mut counts = Default::default();
        row.projection.expr[0].add_column_ref_counts(&mut counts);
        counts.into_values().sum::<usize>()
    };
    // Several aggregates share one scan where they can.
    match OneRow::of(&subquery).filter(|row| row.having.is_some() || uses(row) < 2) {
        Some(row) => match row.is_kept()? {
            Some(is_kept) => when(is_kept, row.value()?).end(),
            None => row.value(),
        },
        None => nullable(subquery).map(Expr::ScalarSubquery),
    }
}

fn nullable(subquery: Subquery) -> Result<Subquery> {
    let plan = subquery.subquery.clone();
    let always = matches!(&*plan, LogicalPlan::Aggregate(all) if all.group_expr.is_empty());
    let Some((table, field)) = plan.schema().iter().next().filter(|(_, field)| !always && !field.is_nullable()) else {
        return Ok(subquery);
    };
    let column = try_cast(Expr::from((table, field)), field.data_type().clone()).alias(field.name());
    Ok(subquery.with_plan(Arc::new(LogicalPlanBuilder::from(plan.clone()).project([column])?.build()?)))
}
