//! The three-valued evaluator that every pruning step uses: which results can a filter give, when all that
//! is known of its columns is their zones?

use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use pagescan_shared::expr::Expr;
use pagescan_shared::types::Widening;
use pagescan_shared::value::Value;

use super::zone::{Interval, Zone};

/// The results that some row might give.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Outcomes {
    pub can_be_true: bool,
    can_be_false: bool,
    can_be_null: bool,
}

impl Outcomes {
    const TRUE: Self = Self { can_be_true: true, can_be_false: false, can_be_null: false };

    /// No finer metadata can prune anything then.
    pub fn is_always_true(self) -> bool {
        self == Self::TRUE
    }

    fn not(self) -> Self {
        Self { can_be_true: self.can_be_false, can_be_false: self.can_be_true, ..self }
    }

    fn and(self, other: Self) -> Self {
        let not_false = |side: Self| side.can_be_true || side.can_be_null;
        Self {
            can_be_true: self.can_be_true && other.can_be_true,
            can_be_false: self.can_be_false || other.can_be_false,
            can_be_null: (self.can_be_null && not_false(other)) || (other.can_be_null && not_false(self)),
        }
    }

    fn all(terms: impl Iterator<Item = Self>) -> Self {
        terms.fold(Self::TRUE, Self::and)
    }

    fn any(terms: impl Iterator<Item = Self>) -> Self {
        Self::all(terms.map(Self::not)).not()
    }

    fn union(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true || other.can_be_true,
            can_be_false: self.can_be_false || other.can_be_false,
            can_be_null: self.can_be_null || other.can_be_null,
        }
    }
}

/// A filter in which the terms on each single column stand together. They are then judged for null, for NaN
/// and for the bounded values apart, which is what lets BETWEEN prune floats when `>` and `<` cannot.
enum Node {
    OneColumn(usize, Expr),
    Other(Expr),
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
}

pub struct Predicate<'a> {
    pub columns: Vec<usize>,
    pub schema: &'a Schema,
    root: Node,
}

impl<'a> Predicate<'a> {
    pub fn new(filter: &Expr, schema: &'a Schema) -> Self {
        Self { columns: filter.columns().into_iter().collect(), schema, root: arrange(filter) }
    }

    /// `zones` has one for each of [`Self::columns`].
    pub fn judge(&self, zones: &[Zone]) -> Outcomes {
        self.judge_node(&self.root, &|column| &zones[self.columns.partition_point(|&other| other < column)])
    }

    fn judge_node<'z>(&self, node: &Node, zones: &dyn Fn(usize) -> &'z Zone) -> Outcomes {
        match node {
            Node::OneColumn(column, expr) => {
                let zone = zones(*column);
                // NaNs differ in their payloads, so each sign's case reaches from infinity to the end of the order.
                let beyond = |sign: f64| {
                    let first = Some(Value::Float(f64::from_bits(f64::INFINITY.to_bits() + 1).copysign(sign)));
                    let (min, max) = if sign > 0.0 { (first, None) } else { (None, first) };
                    Zone { null: false, nan: false, values: Some(Interval { min, max }) }
                };
                let cases = [
                    zone.values.is_some().then(|| Zone { null: false, nan: false, values: zone.values.clone() }),
                    zone.null.then(|| Zone::constant(None)),
                    zone.nan.then(|| beyond(1.0)),
                    zone.nan.then(|| beyond(-1.0)),
                ];
                cases
                    .iter()
                    .flatten()
                    .map(|case| self.outcomes(expr, &|_| case))
                    .fold(Outcomes::default(), Outcomes::union)
            }
            Node::Other(expr) => self.outcomes(expr, zones),
            Node::Not(node) => self.judge_node(node, zones).not(),
            Node::And(nodes) => Outcomes::all(nodes.iter().map(|node| self.judge_node(node, zones))),
            Node::Or(nodes) => Outcomes::any(nodes.iter().map(|node| self.judge_node(node, zones))),
        }
    }

    fn outcomes<'z>(&self, expr: &Expr, zones: &dyn Fn(usize) -> &'z Zone) -> Outcomes {
        match expr {
            Expr::And(terms) => Outcomes::all(terms.iter().map(|term| self.outcomes(term, zones))),
            Expr::Or(terms) => Outcomes::any(terms.iter().map(|term| self.outcomes(term, zones))),
            Expr::Not(term) => self.outcomes(term, zones).not(),
            Expr::IsNull(operand) => {
                let zone = self.zone(operand, zones);
                Outcomes { can_be_true: zone.null, can_be_false: zone.values.is_some(), can_be_null: false }
            }
            Expr::Compare(comparison, left, right) => {
                let (left, right) = (self.zone(left, zones), self.zone(right, zones));
                let mut outcomes = Outcomes { can_be_null: left.null || right.null, ..Outcomes::default() };
                for order in left.values.zip(right.values).iter().flat_map(|(left, right)| orders(left, right)) {
                    *(if comparison.holds(order) { &mut outcomes.can_be_true } else { &mut outcomes.can_be_false }) =
                        true;
                }
                outcomes
            }
            Expr::In { operand, values, has_null } => {
                let zone = self.zone(operand, zones);
                let (hit, miss) = zone.values.map_or((false, false), |Interval { min, max }| {
                    let next = values.get(values.partition_point(|value| Some(value) < min.as_ref()));
                    let hit = next.is_some_and(|next| max.as_ref().is_none_or(|max| next <= max));
                    (hit, !hit || min.is_none() || min != max)
                });
                Outcomes {
                    can_be_true: hit,
                    can_be_false: miss && !has_null,
                    can_be_null: zone.null || (miss && *has_null),
                }
            }
            Expr::Column(_) | Expr::Literal(..) | Expr::Widen(..) | Expr::Arithmetic(..) | Expr::Length(_) => {
                let zone = self.zone(expr, zones);
                let reaches =
                    |bound: &Option<Value>, value| bound.as_ref().is_none_or(|bound| *bound == Value::Bool(value));
                Outcomes {
                    can_be_true: zone.values.as_ref().is_some_and(|values| reaches(&values.max, true)),
                    can_be_false: zone.values.as_ref().is_some_and(|values| reaches(&values.min, false)),
                    can_be_null: zone.null,
                }
            }
        }
    }

    /// What an expression may give. Where it may be NaN, it is simply unbounded.
    fn zone<'z>(&self, expr: &Expr, zones: &dyn Fn(usize) -> &'z Zone) -> Zone {
        match expr {
            Expr::Column(column) if zones(*column).nan => Zone { null: zones(*column).null, ..Zone::UNKNOWN },
            Expr::Column(column) => zones(*column).clone(),
            Expr::Literal(value, _) => Zone::constant(value.clone()),
            Expr::Widen(operand, to) => {
                let (zone, widening) =
                    (self.zone(operand, zones), Widening::between(&operand.data_type(self.schema), to));
                let widen = |bound: Option<Value>| bound?.widen(widening?);
                Zone {
                    values: zone.values.map(|values| Interval { min: widen(values.min), max: widen(values.max) }),
                    ..zone
                }
            }
            Expr::Arithmetic(..) | Expr::Length(_) => Zone::UNKNOWN,
            Expr::Compare(..) | Expr::In { .. } | Expr::IsNull(_) | Expr::Not(_) | Expr::And(_) | Expr::Or(_) => {
                let Outcomes { can_be_true, can_be_false, can_be_null } = self.outcomes(expr, zones);
                let values = Interval { min: Some(Value::Bool(!can_be_false)), max: Some(Value::Bool(can_be_true)) };
                Zone { null: can_be_null, nan: false, values: (can_be_true || can_be_false).then_some(values) }
            }
        }
    }
}

/// The ways in which a value of `left` might compare with one of `right`.
fn orders(left: &Interval, right: &Interval) -> impl Iterator<Item = Ordering> + use<> {
    let order = |low: &Option<Value>, high: &Option<Value>| {
        low.as_ref().zip(high.as_ref()).map_or(Ordering::Less, |(low, high)| low.cmp(high))
    };
    let (upward, downward) = (order(&left.min, &right.max), order(&right.min, &left.max));
    let possible = [
        (Ordering::Less, upward.is_lt()),
        (Ordering::Equal, upward.is_le() && downward.is_le()),
        (Ordering::Greater, downward.is_lt()),
    ];
    possible.into_iter().filter_map(|(order, possible)| possible.then_some(order))
}

fn only_column(expr: &Expr) -> Option<usize> {
    let mut columns = expr.columns();
    columns.pop_first().filter(|_| columns.is_empty())
}

fn arrange(expr: &Expr) -> Node {
    let group = |terms: &[Expr], join: fn(Vec<Expr>) -> Expr| {
        let (mut nodes, mut by_column) = (Vec::new(), BTreeMap::<usize, Vec<Expr>>::new());
        for term in terms {
            match only_column(term) {
                Some(column) => by_column.entry(column).or_default().push(term.clone()),
                None => nodes.push(arrange(term)),
            }
        }
        nodes.extend(by_column.into_iter().map(|(column, terms)| Node::OneColumn(column, join(terms))));
        nodes
    };
    match (only_column(expr), expr) {
        (Some(column), _) => Node::OneColumn(column, expr.clone()),
        (None, Expr::And(terms)) => Node::And(group(terms, Expr::And)),
        (None, Expr::Or(terms)) => Node::Or(group(terms, Expr::Or)),
        (None, Expr::Not(term)) => Node::Not(Box::new(arrange(term))),
        (None, _) => Node::Other(expr.clone()),
    }
}
