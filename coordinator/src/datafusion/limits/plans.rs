//! Bounds a logical plan as the engine will walk it. A view or a CTE is shared where it is used, and so can double at
//! no cost until then. Each count here stops at its limit.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RawDictionaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::budget::{self, checkpoint};
use super::{MAX_CHAINED, refusal, types};

const MAX_STEPS: usize = 25_000;
/// The engine's checks of a plan visit a subquery twice for each one that it is in.
const MAX_VISITS: usize = 500_000;
/// The engine adds casts and aliases to a chain.
const MAX_DEPTH: usize = 2 * MAX_CHAINED + 200;
/// Text counts as one part for each so many bytes, which is about the size of a part.
const PART_BYTES: usize = 100;

pub struct Size {
    steps: usize,
    visits: usize,
    /// The subqueries that the walk is in.
    subqueries: u32,
    parts: usize,
    max_parts: usize,
}

fn too_deep() -> Result<TreeNodeRecursion> {
    Err(refusal(format!("with its views and aliases spelt out, the statement is over {MAX_DEPTH} levels deep")))
}

impl Size {
    pub fn new() -> Self {
        Self { steps: 0, visits: 0, subqueries: 0, parts: 0, max_parts: budget::max_parts() }
    }

    pub fn add_parts(&mut self, parts: usize) -> Result<()> {
        self.parts = self.parts.saturating_add(parts);
        match self.parts > self.max_parts {
            true => Err(refusal(format!(
                "with its views, aliases and functions spelt out, the statement's expressions have over {} parts, \
                 the limit for a statement of this size",
                self.max_parts
            ))),
            false => Ok(()),
        }
    }

    /// Returns how many parts the expression has.
    pub fn add_expr(&mut self, expr: &Expr) -> Result<usize> {
        let before = self.parts;
        self.walk_expr(expr, 0).map(|_| self.parts - before)
    }

    #[recursive::recursive]
    fn walk_expr(&mut self, expr: &Expr, depth: usize) -> Result<TreeNodeRecursion> {
        let text = match expr {
            Expr::Literal(value, _) if !matches!(value, ScalarValue::List(_)) => value.size(),
            Expr::Column(column) => column.name.len(),
            Expr::Alias(alias) => alias.name.len(),
            _ => 0,
        };
        self.add_parts(1 + text / PART_BYTES)?;
        if depth > MAX_DEPTH {
            return too_deep();
        }
        expr.apply_children(|part| self.walk_expr(part, depth + 1))
    }

    #[recursive::recursive]
    fn walk_plan(&mut self, plan: &LogicalPlan, depth: usize) -> Result<TreeNodeRecursion> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(refusal(format!("with its views spelt out, the statement's plan has over {MAX_STEPS} steps")));
        }
        self.visits += 1 << self.subqueries;
        if self.visits > MAX_VISITS {
            return Err(refusal(
                "subqueries in expressions nest past the limit, since each level doubles the planning",
            ));
        }
        if depth > MAX_DEPTH {
            return too_deep();
        }
        plan.apply_expressions(|expr| self.walk_expr(expr, 0))?;
        self.subqueries += 1;
        plan.apply_subqueries(|subquery| self.walk_plan(subquery, depth + 1))?;
        self.subqueries -= 1;
        plan.apply_children(|input| self.walk_plan(input, depth + 1))
    }
}

pub fn check_plan(plan: &LogicalPlan) -> Result<()> {
    checkpoint();
    Size::new().walk_plan(plan, 0)?;
    types::check_fields(plan.schema().fields())
}

/// Checks each relation as SQL becomes a plan, before anything is built on it.
pub fn watch_sql_planner(builder: &mut SessionStateBuilder) {
    builder.relation_planners().get_or_insert_default().insert(0, Arc::new(Watcher));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(Watcher));
}

#[derive(Debug)]
struct Watcher;

thread_local! {
    /// The engine offers a relation that it is asked to plan to this planner again, first of all.
    static ASKED: Cell<bool> = const { Cell::new(false) };
}

impl RelationPlanner for Watcher {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if ASKED.replace(false) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        ASKED.set(true);
        let plan = context.plan(relation)?;
        check_plan(&plan)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

impl ExprPlanner for Watcher {
    fn plan_binary_op(&self, expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        checkpoint();
        Ok(PlannerResult::Original(expr))
    }

    fn plan_dictionary_literal(
        &self,
        expr: RawDictionaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawDictionaryExpr>> {
        types::check_fields(schema.fields()).map(|()| PlannerResult::Original(expr))
    }
}
