//! A filter arranged for pruning: ANDs and ORs over terms, where what concerns a single column stands together.
//!
//! Such a term is judged for null, for NaN and for the bounded values apart, which is what lets BETWEEN prune
//! floats when `>` and `<` cannot. It can also be run over a dictionary.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use pagescan_error::Result;
use pagescan_format::statistics::{Interval, Zone};
use pagescan_format::value::Value;

use super::outcomes::{Evaluator, Outcomes};
use crate::expr::Expr;

/// A condition on one column. No NOT stands above it.
pub struct Term {
    pub column: usize,
    pub expr: Expr,
}

enum Node {
    Term(usize),
    Other(Expr),
    And(Vec<Node>),
    Or(Vec<Node>),
}

pub struct Predicate {
    /// Sorted.
    pub columns: Vec<usize>,
    pub terms: Vec<Term>,
    schema: SchemaRef,
    root: Node,
}

impl Predicate {
    pub fn new(filter: &Expr, schema: SchemaRef) -> Self {
        let mut terms = Vec::new();
        let root = arrange(filter, false, &mut terms);
        Self { columns: filter.columns().into_iter().collect(), terms, schema, root }
    }

    /// `zone` takes a position in [`Self::columns`].
    pub fn judge<'z>(&self, zone: impl Fn(usize) -> &'z Zone) -> Outcomes {
        self.judge_node(&self.root, &|column| zone(self.columns.partition_point(|&other| other < column)))
    }

    fn judge_node<'z>(&self, node: &Node, zones: &dyn Fn(usize) -> &'z Zone) -> Outcomes {
        match node {
            Node::Term(at) => self.judge_term(&self.terms[*at], zones(self.terms[*at].column)),
            Node::Other(expr) => Evaluator { schema: &self.schema, zones: &|column| zones(column) }.outcomes(expr),
            Node::And(nodes) => Outcomes::all(nodes.iter().map(|node| self.judge_node(node, zones))),
            Node::Or(nodes) => Outcomes::any(nodes.iter().map(|node| self.judge_node(node, zones))),
        }
    }

    pub fn judge_term(&self, term: &Term, zone: &Zone) -> Outcomes {
        let judge = |case: Zone| Evaluator { schema: &self.schema, zones: &|_| &case }.outcomes(&term.expr);
        let values = |interval: Interval| judge(Zone { null: false, nan: false, values: Some(interval) });
        let mut outcomes = zone.values.clone().map(values).unwrap_or_default();
        if zone.null {
            outcomes = outcomes.union(judge(Zone::constant(None)));
        }
        if zone.nan {
            // NaNs differ in their payloads, so each sign's reach from just past infinity to the end of the order.
            let nearest = |sign: f64| Some(Value::Float(f64::from_bits(f64::INFINITY.to_bits() + 1).copysign(sign)));
            outcomes = outcomes.union(values(Interval::new(nearest(1.0), None)));
            outcomes = outcomes.union(values(Interval::new(None, nearest(-1.0))));
        }
        outcomes
    }

    /// Whether a row may match, given a test of whether the term at a position can be true. The test is
    /// costly, and is made only while the answer is open.
    pub fn may_match(&self, term: &mut dyn FnMut(usize) -> Result<bool>) -> Result<bool> {
        may_match(&self.root, term)
    }
}

fn may_match(node: &Node, term: &mut dyn FnMut(usize) -> Result<bool>) -> Result<bool> {
    let (nodes, decisive) = match node {
        Node::Term(at) => return term(*at),
        Node::Other(_) => return Ok(true),
        Node::And(nodes) => (nodes, false),
        Node::Or(nodes) => (nodes, true),
    };
    for node in nodes {
        if may_match(node, term)? == decisive {
            return Ok(decisive);
        }
    }
    Ok(!decisive)
}

fn only_column(expr: &Expr) -> Option<usize> {
    let mut columns = expr.columns();
    columns.pop_first().filter(|_| columns.is_empty())
}

/// De Morgan's laws, which move each NOT down to the terms, hold with nulls too.
fn arrange(expr: &Expr, negated: bool, terms: &mut Vec<Term>) -> Node {
    let signed = |expr: &Expr| if negated { Expr::Not(Box::new(expr.clone())) } else { expr.clone() };
    let (operands, join): (_, fn(Vec<Expr>) -> Expr) = match (only_column(expr), expr) {
        (Some(column), _) => {
            terms.push(Term { column, expr: signed(expr) });
            return Node::Term(terms.len() - 1);
        }
        (None, Expr::Not(operand)) => return arrange(operand, !negated, terms),
        (None, Expr::And(operands)) => (operands, Expr::And),
        (None, Expr::Or(operands)) => (operands, Expr::Or),
        (None, _) => return Node::Other(signed(expr)),
    };
    let (mut nodes, mut by_column) = (Vec::new(), BTreeMap::<usize, Vec<Expr>>::new());
    for operand in operands {
        match only_column(operand) {
            Some(column) => by_column.entry(column).or_default().push(operand.clone()),
            None => nodes.push(arrange(operand, negated, terms)),
        }
    }
    nodes.extend(by_column.into_values().map(|own| arrange(&join(own), negated, terms)));
    if matches!(expr, Expr::And(_)) != negated { Node::And(nodes) } else { Node::Or(nodes) }
}
