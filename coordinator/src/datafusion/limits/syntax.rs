//! Parses a statement, and refuses a tree that the engine could not turn into a plan in bounded steps.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, Query, Select, SetExpr, TableFactor, TableWithJoins, VisitorMut,
};

use super::dialect::Watched;
use super::tokens::{self, Tokens};
use super::{MAX_CHAINED, MAX_NESTED, budget, refusal, too_long_a_chain};
use crate::datafusion::ast::walk::{self, Flow, flow};

/// For the parser's own recursion, which is limited, and for each token of a run.
const STACK_BYTES: usize = 12 << 20;
const STACK_BYTES_PER_TOKEN: usize = 1 << 10;
/// The engine works out the type of what a `CASE` holds twice, unless that is another `CASE`.
const MAX_CASES: usize = 16;
/// At each link of a chain, the engine walks all that lies below it, and cannot be stopped meanwhile.
const MAX_DEPTHS: usize = 200_000_000;
const MAX_GROUPING_SETS: usize = 4096;

/// The statement lies within this many stored `views`.
pub fn parse(state: &SessionState, sql: &str, views: usize) -> Result<Statement> {
    if views > MAX_NESTED {
        return Err(refusal(format!("stored views nest over {MAX_NESTED} levels deep")));
    }
    let Tokens { all, count, longest_run } = tokens::split(sql)?;
    let stack = STACK_BYTES + longest_run * STACK_BYTES_PER_TOKEN;
    stacker::maybe_grow(stack, stack, || {
        let (dialect, depth) = (Watched::new(&all, count), state.config_options().sql_parser.recursion_limit.get());
        let mut parser = DFParserBuilder::new(all).with_dialect(&dialect).with_recursion_limit(depth).build()?;
        let mut statements = parser.parse_statements()?;
        let Some(mut statement) = statements.pop_front() else { return plan_err!("there is no SQL statement to run") };
        if !statements.is_empty() {
            return not_impl_err!("a request holds a single SQL statement; send each on its own");
        }
        let mut shape = Shape { copies_left: 20_000 + 8 * count, ..Shape::default() };
        visit(&mut statement, &mut shape)?;
        budget::allow_for_chain(shape.longest_chain);
        Ok(statement)
    })
}

fn visit(statement: &mut Statement, shape: &mut Shape) -> Result<()> {
    match statement {
        Statement::Statement(statement) => walk::part(statement, shape),
        Statement::Explain(explain) => visit(&mut explain.statement, shape),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => walk::part(query, shape),
            CopyToSource::Relation(_) => Ok(()),
        },
        Statement::CreateExternalTable(table) => {
            walk::part(&mut table.columns, shape)?;
            walk::part(&mut table.order_exprs, shape)?;
            walk::part(&mut table.constraints, shape)
        }
        Statement::Reset(_) => Ok(()),
    }
}

/// Counts expressions.
struct Count<'a>(&'a mut usize);

impl VisitorMut for Count<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, _: &mut Expr) -> Flow {
        *self.0 += 1;
        Continue(())
    }
}

#[derive(Default)]
struct Shape {
    /// The nodes above the one that is visited, and that one.
    path: Vec<Place>,
    /// The conditions of `CASE`s that are yet to be visited.
    conditions: HashSet<*const Expr>,
    copies_left: usize,
    longest_chain: usize,
    /// Of all nodes so far.
    depths: usize,
}

#[derive(Clone, Copy, Default)]
struct Place {
    operators: usize,
    relations: usize,
    /// How often the engine will spell out what is here.
    copies: usize,
    cases: usize,
    is_case: bool,
    /// The parts of the query's named windows, which are spelt out wherever one is used.
    windows: usize,
}

impl Shape {
    fn enter(&mut self, operators: usize, relations: usize, copies: usize) -> Flow {
        let above = self.path.last().copied().unwrap_or(Place { copies: 1, ..Place::default() });
        let (operators, relations) = (above.operators + operators, above.relations + relations);
        let here = Place { operators, relations, copies: above.copies * copies, is_case: false, ..above };
        self.longest_chain = self.longest_chain.max(operators).max(relations);
        if self.longest_chain > MAX_CHAINED {
            return Break(refusal(too_long_a_chain()));
        }
        self.depths += operators + relations;
        if self.depths > MAX_DEPTHS {
            return Break(refusal(format!(
                "the statement's values times its chained operators pass the limit of {MAX_DEPTHS}"
            )));
        }
        let Some(left) = self.copies_left.checked_sub(here.copies) else {
            let by = "nested BETWEEN, ANY, ALL or conditions of CASE, or by named windows";
            return Break(refusal(format!("the statement's operands are repeated past the limit, by {by}")));
        };
        self.copies_left = left;
        self.path.push(here);
        Continue(())
    }

    fn note_windows(&mut self, select: Option<&mut Select>) -> Flow {
        let here = self.path.last_mut().expect("it was just entered");
        here.windows = 0;
        let Some(select) = select else { return Continue(()) };
        flow(walk::part(&mut select.named_window, &mut Count(&mut here.windows)))
    }

    fn leave(&mut self) -> Flow {
        self.path.pop();
        Continue(())
    }
}

fn set_depth(body: &SetExpr) -> usize {
    let (mut deepest, mut open) = (0, vec![(body, 0)]);
    while let Some((set, depth)) = open.pop() {
        deepest = deepest.max(depth);
        if let SetExpr::SetOperation { left, right, .. } = set {
            open.extend([(&**left, depth + 1), (&**right, depth + 1)]);
        }
    }
    deepest
}

fn joins(from: &[TableWithJoins]) -> usize {
    from.iter().map(|table| 1 + table.joins.len()).sum::<usize>().saturating_sub(1)
}

fn subsets(members: usize) -> usize {
    2_usize.saturating_pow(members as u32)
}

fn grouping_sets(key: &Expr) -> usize {
    match key {
        Expr::Cube(members) => subsets(members.len()),
        Expr::Rollup(members) => members.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    }
}

fn check_grouping_sets(count: usize) -> Flow {
    match count > MAX_GROUPING_SETS {
        true => Break(refusal(format!("GROUP BY makes over {MAX_GROUPING_SETS} grouping sets, which is the limit"))),
        false => Continue(()),
    }
}

impl VisitorMut for Shape {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.enter(0, set_depth(&query.body) + query.pipe_operators.len(), 1)?;
        self.note_windows(if let SetExpr::Select(select) = &mut *query.body { Some(select) } else { None })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.leave()
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if let GroupByExpr::Expressions(keys, modifiers) = &select.group_by {
            let modified = modifiers.iter().map(|modifier| match modifier {
                GroupByWithModifier::Cube => subsets(keys.len()),
                GroupByWithModifier::Rollup => keys.len() + 1,
                GroupByWithModifier::GroupingSets(sets) => grouping_sets(sets),
                GroupByWithModifier::Totals => 1,
            });
            check_grouping_sets(keys.iter().map(grouping_sets).chain(modified).fold(1, usize::saturating_mul))?;
        }
        self.enter(0, joins(&select.from), 1)?;
        self.note_windows(Some(select))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.leave()
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        match factor {
            // No visitor sees into its pattern, which can be of any depth. The engine does not run it anyway.
            TableFactor::MatchRecognize { .. } => Break(refusal("MATCH_RECOGNIZE is not supported".to_owned())),
            TableFactor::NestedJoin { table_with_joins, .. } => self.enter(0, table_with_joins.joins.len(), 1),
            TableFactor::Table { .. } => self.enter(0, 0, 1),
            _ => self.enter(0, 1, 1),
        }
    }

    fn post_visit_table_factor(&mut self, _: &mut TableFactor) -> Flow {
        self.leave()
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let expr = &*expr;
        check_grouping_sets(grouping_sets(expr))?;
        let as_condition = if self.conditions.remove(&std::ptr::from_ref(expr)) { 2 } else { 1 };
        let (operators, copies) = match expr {
            Expr::Case { conditions, .. } => {
                self.conditions.extend(conditions.iter().map(|when| std::ptr::from_ref(&when.condition)));
                (0, 1)
            }
            Expr::Value(_) | Expr::Identifier(_) | Expr::Nested(_) | Expr::Function(_) => (0, 1),
            Expr::CompoundIdentifier(parts) => (parts.len().saturating_sub(2), 1),
            Expr::CompoundFieldAccess { access_chain, .. } => (access_chain.len(), 1),
            Expr::Between { .. } => (1, 2),
            Expr::AnyOp { .. } | Expr::AllOp { .. } => (1, 4),
            _ => (1, 1),
        };
        let within_case = self.path.last().is_some_and(|above| above.is_case);
        self.enter(operators, 0, copies * as_condition)?;
        let here = self.path.last_mut().expect("it was just entered");
        if matches!(expr, Expr::Function(call) if call.over.is_some()) {
            self.copies_left = self.copies_left.saturating_sub(here.windows);
        }
        here.is_case = matches!(expr, Expr::Case { .. }) || (within_case && matches!(expr, Expr::Nested(_)));
        here.cases += usize::from(here.is_case && !within_case);
        match here.cases > MAX_CASES {
            true => Break(refusal(format!("CASE nests within other expressions over {MAX_CASES} levels deep"))),
            false => Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> Flow {
        self.leave()
    }
}
