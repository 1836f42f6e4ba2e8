//! A fragment as stages and flows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::Order;

use super::layout::Layout;

/// Stage N fills table N.
pub struct Plan {
    pub stages: Vec<Stage>,
    /// The result is these columns of the last table.
    pub result: Vec<usize>,
}

pub struct Stage {
    /// They run one after another.
    pub flows: Vec<Flow>,
    pub sink: Sink,
    pub layout: Arc<Layout>,
    /// For the top rows of a wide scan, a stage that finds only their first key. Few pages then have such a key.
    pub scout: Option<Box<Stage>>,
}

/// What becomes of a flow's columns.
pub enum Sink {
    /// Nothing. The flows only mark the rows that they find.
    Marks,
    Rows,
    Indexed {
        keys: Vec<usize>,
        nulls_match: bool,
        has_marks: bool,
    },
    Sorted {
        keys: Vec<(usize, Order)>,
        limit: Option<u64>,
    },
    /// The columns are this many keys, and then each total's arguments.
    Groups(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Scan(usize),
    Input(usize),
    Table(usize),
}

/// Its expressions are over its variables. Those are the source's columns and then those of each table that it probes.
/// A table's are followed by one more: for a source its row's mark or whether its group exists, and for a probe whether it has found a row.
#[derive(Clone)]
pub struct Flow {
    pub source: Source,
    pub variables: Schema,
    pub steps: Vec<Step>,
    pub columns: Vec<Expr>,
}

#[derive(Clone)]
pub enum Step {
    /// A scan's own filter, which its decoder may have applied already.
    ScanFilter(Expr),
    Filter(Expr),
    Probe(Probe),
}

#[derive(Clone)]
pub struct Probe {
    pub table: usize,
    /// The variable of the table's first column.
    pub first: usize,
    pub keys: Vec<Expr>,
    pub condition: Option<Expr>,
    pub emits: Emits,
    /// Whether it marks the rows that it finds.
    pub marks: bool,
}

/// How often a row goes on from a probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Emits {
    EachPair,
    /// And once if it has no partner.
    EachPairOrAlone,
    Once,
}

impl Flow {
    pub(super) fn new(source: Source, types: impl Iterator<Item = DataType>) -> Self {
        let mut flow = Self { source, variables: Schema::empty(), steps: Vec::new(), columns: Vec::new() };
        flow.columns = flow.declare(types);
        flow
    }

    pub(super) fn declare(&mut self, types: impl Iterator<Item = DataType>) -> Vec<Expr> {
        let (known, fields) = (self.variables.fields(), types.map(|own| Arc::new(Field::new("", own, true))));
        let first = known.len();
        self.variables = Schema::new(Vec::from_iter(known.iter().cloned().chain(fields)));
        (first..self.variables.fields().len()).map(Expr::Column).collect()
    }

    pub(super) fn types(&self) -> Vec<DataType> {
        self.columns.iter().map(|column| column.data_type(&self.variables)).collect()
    }

    pub(super) fn project(&mut self, columns: &[Expr]) {
        self.columns = columns.iter().map(|column| column.over(&self.columns)).collect();
    }

    pub fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.steps.iter().filter_map(|step| if let Step::Probe(probe) = step { Some(probe) } else { None })
    }

    /// Those that it reads, its source first.
    pub fn tables(&self) -> impl Iterator<Item = usize> {
        let source = if let Source::Table(table) = self.source { Some(table) } else { None };
        source.into_iter().chain(self.probes().map(|probe| probe.table))
    }

    /// Whether it is one of the source's columns.
    pub fn is_read_directly(&self, variable: usize) -> bool {
        self.probes().all(|probe| variable < probe.first)
    }

    /// The variables that it reads after the scan's filter.
    pub fn variables_read(&self) -> BTreeSet<usize> {
        let of_steps = self.steps.iter().flat_map(|step| match step {
            Step::ScanFilter(_) => Vec::new(),
            Step::Filter(filter) => vec![filter],
            Step::Probe(probe) => probe.keys.iter().chain(&probe.condition).collect(),
        });
        of_steps.chain(&self.columns).flat_map(Expr::columns).collect()
    }

    /// Whether a row of the source can reach the sink more than once.
    pub fn may_multiply(&self) -> bool {
        self.probes().any(|probe| probe.emits != Emits::Once)
    }
}

impl Stage {
    /// Whether each row of a table goes to the same place in the next, and so keeps its order.
    pub fn is_row_for_row(&self) -> bool {
        matches!(&self.flows[..], [Flow { source: Source::Table(_), steps, .. }] if steps.is_empty())
            && matches!(self.sink, Sink::Rows | Sink::Indexed { .. } | Sink::Sorted { limit: None, .. })
    }

    /// Whether its table can be made and used a part of its keys at a time.
    pub fn can_be_divided(&self) -> bool {
        match &self.sink {
            Sink::Groups(keys) => *keys > 0,
            Sink::Indexed { keys, has_marks, .. } => !keys.is_empty() && !has_marks && !self.is_row_for_row(),
            _ => false,
        }
    }

    pub fn reads(&self, table: usize) -> bool {
        self.flows.iter().flat_map(Flow::tables).any(|own| own == table)
    }
}
