//! Makes the engine's operators for a graph's joins in a given order. Each join passes on just the columns that are still
//! needed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::cardinality::Cardinality;
use super::estimate::Physical;
use super::graph::{Graph, Set, Term, is_within, with_columns};
use super::search::Tree;
use super::{Plan, sides};

/// A relation, or several joined.
struct Part {
    plan: Plan,
    relations: Set,
    /// The plan's columns, as positions among the graph's.
    columns: Vec<usize>,
}

impl Part {
    fn bind(&self, expr: &Physical) -> Physical {
        with_columns(expr, &|wanted| {
            let at = self.columns.iter().position(|&own| own == wanted).expect("a part keeps what is still needed");
            Arc::new(Column::new(self.plan.schema().field(at).name(), at))
        })
    }

    /// The columns take the names in `schema`.
    fn project(&self, columns: &[Physical], schema: &Schema) -> Result<Plan> {
        let named =
            columns.iter().zip(schema.fields()).map(|(column, field)| (self.bind(column), field.name().clone()));
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(named, self.plan.clone(), schema)?))
    }
}

/// `schema` is that of the joins as they were written.
pub fn plan(
    graph: &Graph,
    cardinality: &Cardinality<'_>,
    tree: &Tree,
    schema: &Schema,
    partitions: usize,
) -> Result<Plan> {
    let mut parts = HashMap::new();
    for at in 0..graph.relations.len() {
        parts.insert(1 << at, relation(graph, at)?);
    }
    for inputs in tree {
        let [left, right] = inputs.map(|set| parts.remove(&set).expect("a tree has each input before its join"));
        let mut joined = join(graph, &left, &right)?;
        let rows = (inputs.map(|set| cardinality.rows(set)), cardinality.rows(joined.relations));
        joined.plan = sides::choose(joined.plan, rows.0, rows.1, partitions)?;
        parts.insert(joined.relations, if parts.is_empty() { joined } else { narrowed(graph, joined)? });
    }
    parts[&graph.all()].project(&graph.output, schema)
}

fn relation(graph: &Graph, at: usize) -> Result<Part> {
    let columns = (0..graph.columns.len()).filter(|&column| graph.columns[column].0 == at).collect();
    let mut part = Part { plan: graph.relations[at].plan.clone(), relations: 1 << at, columns };
    let own = graph.conditions.iter().filter(|term| term.relations == part.relations);
    if let Some(condition) = conjunction_opt(own.map(|term| part.bind(&term.expr))) {
        part.plan = Arc::new(FilterExec::try_new(condition, part.plan)?);
    }
    Ok(part)
}

/// A class's keys within these relations have been compared already, so the first stands for them all.
fn key_within(class: &[Term], relations: Set) -> Option<&Physical> {
    class.iter().filter(|key| is_within(key.relations, relations)).map(|key| &key.expr).next()
}

fn join(graph: &Graph, left: &Part, right: &Part) -> Result<Part> {
    let (relations, first) = (left.relations | right.relations, right.relations.trailing_zeros() as usize);
    let (join_type, on, condition, columns) = match &graph.relations[first].test {
        Some(test) if right.relations.is_power_of_two() => {
            (test.join_type, test.on.clone(), test.filter.clone(), left.columns.clone())
        }
        _ => {
            let pair = |class: &Vec<Term>| {
                Some((key_within(class, left.relations)?.clone(), key_within(class, right.relations)?.clone()))
            };
            let is_due = |term: &&Term| {
                is_within(term.relations, relations)
                    && [left, right].iter().all(|side| term.relations & side.relations != 0)
            };
            let condition = conjunction_opt(graph.conditions.iter().filter(is_due).map(|term| term.expr.clone()));
            let on = graph.classes.iter().filter_map(pair).collect();
            (JoinType::Inner, on, condition, [left.columns.as_slice(), &right.columns].concat())
        }
    };
    let on: Vec<_> = on.iter().map(|(one, other)| (left.bind(one), right.bind(other))).collect();
    let filter = condition.map(|condition| join_filter(graph, &condition, left, right));
    let (left, right) = (left.plan.clone(), right.plan.clone());
    let plan: Plan = match (on.is_empty(), filter) {
        (true, None) => Arc::new(CrossJoinExec::new(left, right)),
        (true, filter) => Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &join_type, None)?),
        (false, filter) => HashJoinExecBuilder::new(left, right, on, join_type).with_filter(filter).build_exec()?,
    };
    Ok(Part { plan, relations, columns })
}

/// The engine expects the left side's columns first.
fn join_filter(graph: &Graph, condition: &Physical, left: &Part, right: &Part) -> JoinFilter {
    let (used, mut columns, mut places) = (columns_of([condition]), Vec::new(), Vec::new());
    for (side, part) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        for (index, &column) in part.columns.iter().enumerate().filter(|(_, column)| used.contains(column)) {
            columns.push(column);
            places.push(ColumnIndex { index, side });
        }
    }
    let place = |wanted: usize| {
        let at = columns.iter().take_while(|&&own| own != wanted).count();
        Arc::new(Column::new(graph.columns[wanted].1.name(), at)) as Physical
    };
    JoinFilter::new(with_columns(condition, &place), places, Arc::new(schema_of(graph, &columns)))
}

fn narrowed(graph: &Graph, part: Part) -> Result<Part> {
    let is_open = |relations: Set| !is_within(relations, part.relations);
    let classes = graph.classes.iter().filter(|class| class.iter().any(|key| is_open(key.relations)));
    let conditions = graph.conditions.iter().filter(|term| is_open(term.relations)).map(|term| &term.expr);
    let tests = graph.relations.iter().enumerate().filter(|(at, _)| is_open(1 << at));
    let tests = tests.filter_map(|(_, relation)| relation.test.as_ref());
    let tested = tests.flat_map(|test| test.on.iter().map(|(key, _)| key).chain(&test.filter));
    let keys = classes.filter_map(|class| key_within(class, part.relations));
    let needed = columns_of(keys.chain(conditions).chain(tested).chain(&graph.output));
    let columns = Vec::from_iter(part.columns.iter().copied().filter(|column| needed.contains(column)));
    if columns.len() == part.columns.len() {
        return Ok(part);
    }
    let kept = Vec::from_iter(columns.iter().map(|&at| graph.column(at)));
    Ok(Part { plan: part.project(&kept, &schema_of(graph, &columns))?, columns, ..part })
}

fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Physical>) -> BTreeSet<usize> {
    exprs.into_iter().flat_map(collect_columns).map(|column| column.index()).collect()
}

fn schema_of(graph: &Graph, columns: &[usize]) -> Schema {
    Schema::new(Vec::from_iter(columns.iter().map(|&column| graph.columns[column].1.clone())))
}
