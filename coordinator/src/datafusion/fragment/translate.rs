//! The engine's operators as a fragment. How they are partitioned does not matter to it.

use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use pagescan_format::types::{Class, table_type};
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::{Join, JoinKind, Node, Order, Side};
use pagescan_protocol::work::Output;

use super::expressions::{Outcome, Unfit, columns_of, expr, exprs, translating};
use super::on_cpu::OnCpu;
use super::totals;
use crate::datafusion::arrange::ArrangeExec;
use crate::datafusion::limits::memory::unguarded;
use crate::datafusion::tap::Plan;
use crate::datafusion::ties::has_constants_of_partitions;
use crate::scan::ScanExec;
use crate::scan::translate::Translator;

/// Workers walk a fragment by recursion, and compile a kernel for about every third operator.
const MAX_OPERATORS: usize = 400;
/// The engine's rows must all be in memory before a fragment starts.
const MAX_INPUT_ROWS: u64 = 1 << 23;
/// A scan that returns no more partial states than this is as fast as a fragment, and can use every GPU.
const FEW_STATES: u64 = 1 << 16;

pub struct Translation {
    pub root: Node,
    pub arrival: Arrival,
    /// Whether the GPU would do more than its scans do anyway.
    pub is_worthwhile: bool,
    pub scans: Vec<Plan>,
    /// The operators below that stay with the engine, each with the reason.
    pub inputs: Vec<(Plan, String)>,
}

/// How the engine's operators would give their rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// While they read them.
    Streams,
    /// Once they have read all.
    Waits,
    /// In an order, which the fragment gives too.
    Sorted,
    /// In an order that the fragment loses.
    Reordered,
}

struct Part {
    node: Node,
    arrival: Arrival,
    /// Whether it is made of a scan's few partial states.
    is_small: bool,
}

#[derive(Default)]
struct Walk {
    /// Whether the inputs are those under [`OnCpu`]. Otherwise they are chosen here.
    is_marked: bool,
    is_worthwhile: bool,
    operators: usize,
    scans: Vec<Plan>,
    inputs: Vec<(Plan, String)>,
}

impl Translation {
    pub fn plan(root: &Plan) -> Outcome<Self> {
        Self::by(Walk::default(), root)
    }

    /// For a plan in which the inputs that [`Self::plan`] chose have been marked.
    pub fn marked(root: &Plan) -> Outcome<Self> {
        Self::by(Walk { is_marked: true, ..Walk::default() }, root)
    }

    fn by(mut walk: Walk, root: &Plan) -> Outcome<Self> {
        let Part { node, arrival, .. } = walk.operator(root)?;
        Ok(Self { root: node, arrival, is_worthwhile: walk.is_worthwhile, scans: walk.scans, inputs: walk.inputs })
    }
}

fn selected(node: Node, columns: Option<&[usize]>) -> Node {
    match columns {
        Some(columns) => Node::Project(node.into(), columns.iter().copied().map(Expr::Column).collect()),
        None => node,
    }
}

fn only_moves_rows(node: &Plan) -> bool {
    node.fetch().is_none()
        && (node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<CooperativeExec>())
}

/// The rows of the scans below, unless something is likely to leave few of them.
#[recursive::recursive]
fn most_rows(node: &Plan) -> u64 {
    match node.downcast_ref::<ScanExec>() {
        Some(scan) => scan.plan.candidate_rows(),
        None if node.is::<AggregateExec>() || node.fetch().is_some() => 0,
        None => node.children().into_iter().map(most_rows).fold(0, u64::saturating_add),
    }
}

fn check_types(node: &Plan) -> Outcome<()> {
    match node.schema().fields().iter().find(|field| Class::of(&table_type(field.data_type())).is_none()) {
        Some(field) => Err(Unfit::Because(format!("a GPU's operators do not take the type {}", field.data_type()))),
        None => Ok(()),
    }
}

impl Walk {
    /// An operator's input, which the engine computes if it must and may.
    fn below(&mut self, node: &Plan) -> Outcome<Part> {
        let before = (self.scans.len(), self.inputs.len(), self.is_worthwhile);
        let reason = match self.is_marked && node.is::<OnCpu>() {
            true => String::new(),
            false => match self.operator(node) {
                Ok(part) => return Ok(part),
                Err(_) if self.is_marked || most_rows(node) > MAX_INPUT_ROWS || check_types(node).is_err() => {
                    return Err(Unfit::Silently);
                }
                Err(Unfit::Because(reason)) => reason,
                Err(Unfit::Silently) => "it gives rows to the GPU".to_owned(),
            },
        };
        self.scans.truncate(before.0);
        self.inputs.truncate(before.1);
        self.is_worthwhile = before.2;
        self.inputs.push((node.clone(), reason));
        let is_ordered = node.exists(|own| Ok(own.output_ordering().is_some())).unwrap_or(true);
        Ok(Part {
            node: Node::Input(before.1),
            arrival: if is_ordered { Arrival::Reordered } else { Arrival::Streams },
            is_small: true,
        })
    }

    #[recursive::recursive]
    fn operator(&mut self, node: &Plan) -> Outcome<Part> {
        self.operators += 1;
        if self.operators > MAX_OPERATORS {
            return Err(Unfit::Silently);
        }
        let inputs = node.children();
        if let Some(sort) = node.downcast_ref::<SortExec>() {
            let part = self.below(inputs[0])?;
            // Only the merge above has all the keys, and it repeats any limit.
            if has_constants_of_partitions(inputs[0]) {
                return Ok(Part { arrival: Arrival::Reordered, ..part });
            }
            return self.sort(part, inputs[0], sort.expr(), sort.fetch());
        } else if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() {
            let mut part = self.operator(inputs[0]).map_err(|_| Unfit::Silently)?;
            return match part.arrival {
                Arrival::Sorted if limit(&mut part.node, node.fetch()) => Ok(part),
                _ => self.sort(part, inputs[0], merge.expr(), node.fetch()),
            };
        } else if node.fetch().is_some() || node.name().contains("Limit") || node.name() == "ScalarSubqueryExec" {
            return Err(Unfit::Silently);
        } else if only_moves_rows(node) {
            return self.operator(inputs[0]).map_err(|_| Unfit::Silently);
        } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
            // Each of its tasks would send every group that it meets through the shuffle.
            if let Output::Aggregates(aggregation) = &scan.plan.spec.output
                && scan.plan.staged
                && !aggregation.keys.is_empty()
            {
                self.is_worthwhile = true;
                let node = totals::of_states(self.scan(node), aggregation.clone());
                return Ok(Part { node, arrival: Arrival::Waits, is_small: false });
            }
            let (Output::Rows(columns), Ok(())) = (&scan.plan.spec.output, check_types(node)) else {
                return Err(Unfit::Silently);
            };
            return Ok(Part {
                node: selected(self.scan(node), Some(columns)),
                arrival: Arrival::Streams,
                is_small: false,
            });
        }
        let part = if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let part = self.below(inputs[0])?;
            let columns = exprs(inputs[0], projection.expr().iter().map(|projected| &projected.expr))?;
            Part { node: Node::Project(part.node.into(), columns), ..part }
        } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
            let part = self.below(inputs[0])?;
            let node = Node::Filter(part.node.into(), exprs(inputs[0], [filter.predicate()])?.remove(0));
            let arrival = if part.arrival == Arrival::Sorted { Arrival::Reordered } else { part.arrival };
            Part { node: selected(node, filter.projection().as_deref()), arrival, is_small: part.is_small }
        } else if node.is::<UnionExec>() || node.is::<InterleaveExec>() {
            let parts = inputs.iter().map(|input| self.below(input)).collect::<Outcome<Vec<_>>>()?;
            if inputs.iter().any(|input| columns_of(&input.schema()) != columns_of(&node.schema())) {
                return Err(Unfit::Silently);
            }
            let is_small = parts.iter().all(|part| part.is_small);
            let arrival = after(node, parts.iter().map(|part| part.arrival), Arrival::Streams);
            Part { node: Node::Union(parts.into_iter().map(|part| part.node).collect()), arrival, is_small }
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            Part { arrival: after(node, [], Arrival::Waits), ..self.aggregate(aggregate)? }
        } else {
            self.join(node)?
        };
        Ok(part)
    }

    fn scan(&mut self, scan: &Plan) -> Node {
        self.scans.push(scan.clone());
        Node::Scan(self.scans.len() - 1)
    }

    fn sort(&mut self, part: Part, input: &Plan, order: &LexOrdering, limit: Option<usize>) -> Outcome<Part> {
        let keys = exprs(input, order.iter().map(|key| &key.expr))?;
        let orders =
            order.iter().map(|key| Order { descending: key.options.descending, nulls_first: key.options.nulls_first });
        self.is_worthwhile |= !part.is_small;
        let node = Node::Sort(part.node.into(), keys.into_iter().zip(orders).collect(), limit.map(|rows| rows as u64));
        Ok(Part { node, arrival: Arrival::Sorted, is_small: part.is_small })
    }

    /// It takes the engine's partial and final aggregates as one, if both are here.
    fn aggregate(&mut self, last: &AggregateExec) -> Outcome<Part> {
        // The engine stops reading once it has found enough groups.
        if last.limit_options().is_some_and(|limit| limit.descending.is_none()) {
            return Err(Unfit::Silently);
        }
        let mut below = last.input();
        while only_moves_rows(below) || below.is::<SortPreservingMergeExec>() {
            below = below.children()[0];
        }
        let first = match (last.mode(), below.downcast_ref::<AggregateExec>(), below.downcast_ref::<ScanExec>()) {
            (AggregateMode::Single | AggregateMode::SinglePartitioned | AggregateMode::Partial, ..) => last,
            (AggregateMode::PartialReduce, ..) => return Err(Unfit::Silently),
            (_, Some(partial), _) if *partial.mode() == AggregateMode::Partial => partial,
            (.., Some(scan)) => {
                let is_small =
                    last.group_expr().is_empty() || scan.likely_groups().is_some_and(|states| states <= FEW_STATES);
                self.is_worthwhile |= !is_small;
                return Ok(Part {
                    node: totals::of_scan(self.scan(below), &scan.plan.spec, last)?,
                    arrival: Arrival::Waits,
                    is_small,
                });
            }
            _ => return Err(Unfit::Silently),
        };
        if !first.group_expr().is_single() && !first.group_expr().is_true_no_grouping() {
            return Err(Unfit::Because("a GPU has no grouping sets".to_owned()));
        }
        let (part, schema) = (self.below(first.input())?, first.input().schema());
        self.is_worthwhile |= !part.is_small;
        let grouped = |translator: &Translator<'_>| match last.mode() {
            AggregateMode::Partial => totals::of_partial(part.node, translator, last),
            _ => totals::of_operator(part.node, translator, first, &last.schema()),
        };
        let node = translating(&columns_of(&schema), &schema, 0..schema.fields().len(), grouped)?;
        Ok(Part { node, arrival: Arrival::Waits, is_small: part.is_small })
    }

    fn join(&mut self, node: &Plan) -> Outcome<Part> {
        let (kind, on, filter, projection, nulls_match) = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            if join.null_aware {
                return Err(Unfit::Because("a GPU has no anti join that heeds nulls".to_owned()));
            }
            let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
            (join.join_type, join.on(), join.filter(), join.projection.as_deref(), nulls_match)
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            (*join.join_type(), &[][..], join.filter(), join.projection().as_deref(), false)
        } else if node.is::<CrossJoinExec>() {
            (JoinType::Inner, &[][..], None, None, false)
        } else if node.children().is_empty() || node.is::<ArrangeExec>() {
            return Err(Unfit::Silently);
        } else {
            return Err(Unfit::Because(format!("a GPU has no {}", node.name())));
        };
        let [left, right] = [node.children()[0], node.children()[1]];
        let (build, probe) = (self.below(left)?, self.below(right)?);
        let keys =
            exprs(left, on.iter().map(|(key, _)| key))?.into_iter().zip(exprs(right, on.iter().map(|(_, key)| key))?);
        let keys = Vec::from_iter(keys);
        let sides = [left, right].map(|side| columns_of(&side.schema()));
        if keys.iter().any(|(one, other)| one.data_type(&sides[0]) != other.data_type(&sides[1])) {
            return Err(Unfit::Because("the keys differ in type".to_owned()));
        }
        let condition = filter.map(|filter| condition(filter, &sides)).transpose()?;
        let (is_small, arrival) =
            (build.is_small && probe.is_small, after(node, [build.arrival, probe.arrival], Arrival::Streams));
        self.is_worthwhile |= !is_small;
        let join =
            |kind| Node::Join(Join { build: build.node, probe: probe.node, kind, keys, nulls_match, condition }.into());
        let node = of_join_type(kind, sides.map(|side| side.fields().len()), join);
        Ok(Part { node: selected(node, projection), arrival, is_small })
    }
}

fn condition(filter: &JoinFilter, [left, right]: &[Schema; 2]) -> Outcome<Expr> {
    let both = Schema::new(Vec::from_iter(left.fields().iter().chain(right.fields()).cloned()));
    let places = filter
        .column_indices()
        .iter()
        .map(|own| own.index + if own.side == JoinSide::Left { 0 } else { left.fields().len() });
    translating(&both, filter.schema(), places, |translator| expr(translator, unguarded(filter)))
}

/// The engine builds its left side. A semi or anti join is a filter on a mark.
fn of_join_type(kind: JoinType, widths: [usize; 2], join: impl FnOnce(JoinKind) -> Node) -> Node {
    use JoinType::*;
    let (side, width) = match kind {
        Inner | Left | Right | Full => {
            return join(JoinKind::Pairs {
                keeps_build: matches!(kind, Left | Full),
                keeps_probe: matches!(kind, Right | Full),
            });
        }
        LeftSemi | LeftAnti | LeftMark => (Side::Build, widths[0]),
        RightSemi | RightAnti | RightMark => (Side::Probe, widths[1]),
    };
    let (marked, mark) = (join(JoinKind::Marks(side)), Expr::Column(width));
    let wanted = match kind {
        LeftMark | RightMark => return marked,
        LeftSemi | RightSemi => mark,
        _ => Expr::Not(mark.into()),
    };
    selected(Node::Filter(marked.into(), wanted), Some(&Vec::from_iter(0..width)))
}

/// The arrival of an operator that is given inputs of these arrivals. The engine may have dropped a sort above it because it
/// keeps an input's order, even where the keys are no longer among its columns.
fn after(node: &Plan, inputs: impl IntoIterator<Item = Arrival>, otherwise: Arrival) -> Arrival {
    let is_kept = |(arrival, keeps): (Arrival, bool)| keeps && matches!(arrival, Arrival::Sorted | Arrival::Reordered);
    let has_order =
        node.output_ordering().is_some() || inputs.into_iter().zip(node.maintains_input_order()).any(is_kept);
    if has_order { Arrival::Reordered } else { otherwise }
}

/// Gives the sort that the node ends in a limit. False if it ends in none.
fn limit(mut node: &mut Node, rows: Option<usize>) -> bool {
    while let Node::Project(input, _) = node {
        node = input;
    }
    let Node::Sort(.., limit) = node else { return false };
    *limit = limit.iter().copied().chain(rows.map(|rows| rows as u64)).min();
    true
}
