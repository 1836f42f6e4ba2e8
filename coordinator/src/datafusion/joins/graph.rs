//! Takes neighbouring inner, semi and anti joins apart, since they give the same rows in any order.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::expressions::{CastExpr, Column, LambdaExpr};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use pagescan_format::types::Widening;

use super::Plan;
use super::estimate::Physical;

/// A bit for each relation.
pub type Set = u64;

/// The joins above this many keep their order.
const MAX_JOINS: usize = 47;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..(Set::BITS - set.leading_zeros()) as usize).filter(move |at| set >> at & 1 == 1)
}

pub fn is_within(part: Set, whole: Set) -> bool {
    part & !whole == 0
}

/// Its expressions name a column by its position in `columns`.
#[derive(Default)]
pub struct Graph {
    pub relations: Vec<Relation>,
    /// Those of each relation in turn, each with its relation.
    pub columns: Vec<(usize, FieldRef)>,
    /// Keys that must all be equal. Each is from another relation.
    pub classes: Vec<Vec<Term>>,
    pub conditions: Vec<Term>,
    /// The result's columns.
    pub output: Vec<Physical>,
    joins: usize,
}

/// An input of the joins.
pub struct Relation {
    pub plan: Plan,
    /// For the right side of a semi or anti join.
    pub test: Option<Test>,
}

/// A semi or anti join, which may stand anywhere above the relations that it `needs`.
pub struct Test {
    pub join_type: JoinType,
    pub on: Vec<(Physical, Physical)>,
    pub filter: Option<Physical>,
    pub needs: Set,
}

#[derive(Clone)]
pub struct Term {
    pub expr: Physical,
    /// Those whose columns it uses.
    pub relations: Set,
}

/// A join that may be moved.
struct Movable<'a> {
    join_type: JoinType,
    on: &'a [(Physical, Physical)],
    filter: Option<&'a JoinFilter>,
}

impl<'a> Movable<'a> {
    fn of(node: &'a Plan) -> Option<Self> {
        let join = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            let is_plain = matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti)
                && join.null_equality == NullEquality::NullEqualsNothing
                && !(join.null_aware || join.contains_projection() || join.fetch().is_some());
            is_plain.then_some(Self { join_type: join.join_type, on: join.on(), filter: join.filter() })?
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            let is_plain = *join.join_type() == JoinType::Inner && !join.contains_projection();
            is_plain.then_some(Self { join_type: JoinType::Inner, on: &[], filter: join.filter() })?
        } else {
            node.is::<CrossJoinExec>().then_some(Self { join_type: JoinType::Inner, on: &[], filter: None })?
        };
        let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
        (!keys.chain(join.filter.map(JoinFilter::expression)).any(is_pinned)).then_some(join)
    }
}

/// A lambda's variables are numbered after its input's columns.
fn is_pinned(expr: &Physical) -> bool {
    is_volatile(expr) || expr.exists(|part| Ok(part.is::<LambdaExpr>())).unwrap_or(true)
}

/// The same expression over other columns.
pub fn with_columns(expr: &Physical, column: &dyn Fn(usize) -> Physical) -> Physical {
    let replace = |part: Physical| match part.downcast_ref::<Column>() {
        Some(old) => Ok(Transformed::yes(column(old.index()))),
        None => Ok(Transformed::no(part)),
    };
    expr.clone().transform_up(replace).expect("a column can stand wherever another of its type does").data
}

impl Graph {
    /// `None` unless the node is a join that may be moved.
    pub fn of(node: &Plan) -> Option<Self> {
        Movable::of(node)?;
        let mut graph = Self::default();
        graph.output = graph.add(node)?;
        Some(graph)
    }

    pub fn all(&self) -> Set {
        (1 << self.relations.len()) - 1
    }

    pub fn column(&self, at: usize) -> Physical {
        Arc::new(Column::new(self.columns[at].1.name(), at))
    }

    /// Returns the node's columns.
    fn add(&mut self, node: &Plan) -> Option<Vec<Physical>> {
        if let Some(projection) = node.downcast_ref::<ProjectionExec>()
            && is_part_of_joins(node)
        {
            let columns = self.add(projection.input())?;
            return Some(projection.expr().iter().map(|projected| self.term(&projected.expr, &columns).expr).collect());
        }
        let Some(join) = Movable::of(node) else { return Some(self.add_relation(node)) };
        self.joins = Some(self.joins + 1).filter(|&joins| joins <= MAX_JOINS)?;
        let (inputs, is_inner) = (node.children(), join.join_type == JoinType::Inner);
        let left = self.add(inputs[0])?;
        let right = if is_inner { self.add(inputs[1])? } else { self.add_relation(inputs[1]) };

        let on: Vec<_> = join.on.iter().map(|(one, other)| (self.term(one, &left), self.term(other, &right))).collect();
        let filter = join.filter.map(|filter| {
            let sides = filter.column_indices().iter();
            let used = sides.map(|at| if at.side == JoinSide::Left { &left[at.index] } else { &right[at.index] });
            (filter.expression(), Vec::from_iter(used.cloned()))
        });
        if is_inner {
            on.into_iter().try_for_each(|(one, other)| self.equate(one, other))?;
            for (condition, used) in filter.iter() {
                let terms = Vec::from_iter(split_conjunction(condition).into_iter().map(|part| self.term(part, used)));
                self.conditions.extend(terms);
            }
            return Some([left, right].concat());
        }
        let (filter, own) = (filter.map(|(condition, used)| self.term(condition, &used)), self.relations.len() - 1);
        let needs = on.iter().map(|(key, _)| key).chain(&filter).fold(0, |needs, term| needs | term.relations);
        self.relations[own].test = Some(Test {
            join_type: join.join_type,
            on: on.into_iter().map(|(one, other)| (one.expr, other.expr)).collect(),
            filter: filter.map(|filter| filter.expr),
            needs: needs & !(1 << own),
        });
        Some(left)
    }

    fn add_relation(&mut self, node: &Plan) -> Vec<Physical> {
        let (first, relation) = (self.columns.len(), self.relations.len());
        self.columns.extend(node.schema().fields().iter().map(|field| (relation, field.clone())));
        self.relations.push(Relation { plan: node.clone(), test: None });
        (first..self.columns.len()).map(|at| self.column(at)).collect()
    }

    /// `columns` are those that `expr` counts among. A constant goes with the first relation.
    fn term(&self, expr: &Physical, columns: &[Physical]) -> Term {
        let expr = with_columns(expr, &|at| columns[at].clone());
        let relations = collect_columns(&expr).iter().fold(0, |set, column| set | 1 << self.columns[column.index()].0);
        Term { expr, relations: Set::max(relations, 1) }
    }

    /// `None` if a key needs several relations, since only some orders would have them on one side.
    fn equate(&mut self, one: Term, other: Term) -> Option<()> {
        if !(one.relations.is_power_of_two() && other.relations.is_power_of_two()) || one.relations == other.relations {
            return None;
        }
        let found = [&one, &other]
            .map(|key| self.classes.iter().position(|class| class.iter().any(|known| *known.expr == *key.expr)));
        let whole = |at: Option<usize>, key: &Term| at.map_or(vec![key.clone()], |at| self.classes[at].clone());
        let merged = [whole(found[0], &one), whole(found[1], &other)].concat();
        if found[0].is_some() && found[0] == found[1] {
            return Some(());
        }
        if merged.iter().fold(0, |set, key| set | key.relations).count_ones() as usize == merged.len() {
            found.into_iter().flatten().for_each(|at| self.classes[at].clear());
            self.classes.retain(|class| !class.is_empty());
            self.classes.push(merged);
        } else {
            self.classes.push(vec![one, other]);
        }
        Some(())
    }
}

/// A join that may be moved, or a projection of one which only picks columns and widens them, as for a key. Anything else
/// could fail for rows that the joins below it drop.
fn is_part_of_joins(node: &Plan) -> bool {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Movable::of(node).is_some() };
    let input = projection.input().schema();
    let widens = |cast: &CastExpr| {
        let from = input.field(cast.expr().downcast_ref::<Column>()?.index()).data_type();
        Widening::between(from, cast.cast_type()).filter(|widening| !matches!(widening, Widening::Unit(_)))
    };
    let is_plain = |expr: &Physical| expr.is::<Column>() || expr.downcast_ref().and_then(widens).is_some();
    projection.expr().iter().all(|projected| is_plain(&projected.expr)) && is_part_of_joins(projection.input())
}
