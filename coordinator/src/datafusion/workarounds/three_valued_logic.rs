//! The rule that applies three workarounds. A null makes a comparison unknown, and DataFusion loses that in comparisons
//! with a subquery's rows (`quantified.rs`), in a subquery's value (`scalar_subqueries.rs`) and between rows of values
//! (`row_comparisons.rs`). Those files have the examples, and this one can go when they do.
//!
//! The rule finds such expressions, and says how much of the answer their place needs, since the whole answer costs
//! more.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::needs::Needs;
use super::{quantified, row_comparisons, scalar_subqueries};
use crate::datafusion::limits;

pub fn keep(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(in_node)?.data)
}

fn is_suspect(expr: &Expr) -> bool {
    matches!(expr, Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::Exists(_) | Expr::ScalarSubquery(_))
        || row_comparisons::is_comparison(expr)
}

fn holds_suspect(expr: &Expr) -> Result<bool> {
    expr.exists(|part| Ok(is_suspect(part)))
}

fn in_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let stop =
        |expr: &Expr| Ok(if holds_suspect(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    if node.apply_expressions(stop)? != TreeNodeRecursion::Stop {
        return Ok(Transformed::no(node));
    }
    let needs = if matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) { Needs::True } else { Needs::All };
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let named = |expr: Expr| {
        if !holds_suspect(&expr)? {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let mut rewriter = Rewriter { schema: &schema, above: vec![needs] };
        Ok(expr.rewrite(&mut rewriter)?.update_data(|expr| name.restore(expr)))
    };
    let rewritten = node.map_expressions(|expr| {
        if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(named) } else { named(expr) }
    })?;
    // A subquery may be there several times, with those that it holds.
    limits::check_plan(&rewritten.data).map(|()| rewritten)
}

struct Rewriter<'a> {
    schema: &'a DFSchema,
    /// What each expression above this one needs of its operands.
    above: Vec<Needs>,
}

impl Rewriter<'_> {
    fn needs(&self) -> Needs {
        self.above.last().copied().unwrap_or(Needs::All)
    }
}

impl TreeNodeRewriter for Rewriter<'_> {
    type Node = Expr;

    fn f_down(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        self.above.push(match expr {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => self.needs(),
            Expr::Not(_) => self.needs().under_not(true),
            _ => Needs::All,
        });
        Ok(Transformed::no(expr))
    }

    fn f_up(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        self.above.pop();
        Ok(match expr {
            _ if !is_suspect(&expr) => Transformed::no(expr),
            Expr::InSubquery(within) => Transformed::yes(quantified::in_subquery(within, self.needs(), self.schema)?),
            Expr::SetComparison(compared) => {
                Transformed::yes(quantified::any_or_all(compared, self.needs(), self.schema)?)
            }
            Expr::Exists(exists) => Transformed::yes(quantified::exists(exists)?),
            Expr::ScalarSubquery(subquery) => Transformed::yes(scalar_subqueries::value(subquery)?),
            _ => Transformed::yes(row_comparisons::by_field(expr, self.needs())?),
        })
    }
}
