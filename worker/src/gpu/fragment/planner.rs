//! Cuts a fragment's tree into stages. Filters, projections and probes join the flow that passes through them. A join's
//! build side, a grouping and a sort each end their flows in a table.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use pagescan_format::types::Class;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::{FragmentRequest, Join, JoinKind, Node, Order, Side, Total, TotalFunction};

use super::layout::Layout;
use super::plan::{Emits, Flow, Plan, Probe, Sink, Source, Stage, Step};
use crate::task::CpuReason;

/// A column's expression is copied into each of its users. One that is larger goes through a table instead.
const MAX_INLINED_SIZE: usize = 64;
/// One word says which of a group's keys and totals are null, and whether its row is used.
const MAX_GROUP_COLUMNS: usize = 63;
/// More top rows than this lie on most pages anyway.
const MAX_SCOUTED_ROWS: u64 = 10_000;

struct Planner<'a> {
    request: &'a FragmentRequest,
    stages: Vec<Stage>,
}

/// What the operators above want of a node's rows.
enum Wanted {
    All,
    InOrder,
    /// Only those whose columns at these positions are a key of this table.
    Partners(usize, Vec<usize>),
}

impl Plan {
    pub fn new(request: &FragmentRequest) -> Result<Self, CpuReason> {
        let mut planner = Planner { request, stages: Vec::new() };
        let flows = planner.flows(&request.root, Wanted::InOrder)?;
        let result = match planner.columns_of_last_table(&flows) {
            Some(columns) => columns,
            None => {
                let table = planner.end(flows, Sink::Rows)?;
                (0..planner.stages[table].layout.columns.len()).collect()
            }
        };
        Ok(Self { stages: planner.stages, result })
    }
}

/// Their positions, if all are plain columns.
fn positions<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Option<Vec<usize>> {
    exprs.into_iter().map(|expr| if let Expr::Column(at) = expr { Some(*at) } else { None }).collect()
}

/// Finds each key among `count` columns, or adds it after them. Returns the new columns, and the keys' positions.
fn with_keys<'a>(count: usize, keys: impl Iterator<Item = &'a Expr>) -> (Vec<Expr>, Vec<usize>) {
    let mut columns = Vec::from_iter((0..count).map(Expr::Column));
    let place = |key: &Expr| match key {
        Expr::Column(at) => *at,
        _ => {
            columns.push(key.clone());
            columns.len() - 1
        }
    };
    let places = keys.map(place).collect();
    (columns, places)
}

fn projected(mut flows: Vec<Flow>, columns: &[Expr]) -> Vec<Flow> {
    flows.iter_mut().for_each(|flow| flow.project(columns));
    flows
}

fn flow_of(source: Source, columns: &Schema) -> Flow {
    Flow::new(source, columns.fields().iter().map(|own| own.data_type().clone()))
}

impl Planner<'_> {
    /// Together they give the node's rows, and perhaps some that are not wanted. There is at least one.
    #[recursive::recursive]
    fn flows(&mut self, node: &Node, wanted: Wanted) -> Result<Vec<Flow>, CpuReason> {
        Ok(match node {
            Node::Scan(scan) => {
                let spec = &self.request.scans[*scan].spec;
                let mut flow = flow_of(Source::Scan(*scan), &spec.columns);
                flow.steps.extend(spec.filter.clone().map(Step::ScanFilter));
                vec![flow]
            }
            Node::Input(input) => vec![flow_of(Source::Input(*input), &self.request.inputs[*input].0)],
            Node::Filter(input, filter) => {
                let mut flows = self.flows(input, wanted)?;
                flows.iter_mut().for_each(|flow| flow.steps.push(Step::Filter(filter.over(&flow.columns))));
                flows
            }
            Node::Project(input, columns) => {
                let wanted = match wanted {
                    Wanted::Partners(table, keys) => positions(keys.iter().map(|&at| &columns[at]))
                        .map_or(Wanted::All, |keys| Wanted::Partners(table, keys)),
                    other => other,
                };
                let flows = projected(self.flows(input, wanted)?, columns);
                if flows.iter().flat_map(|flow| &flow.columns).all(|column| column.size() <= MAX_INLINED_SIZE) {
                    return Ok(flows);
                }
                let table = self.end(flows, Sink::Rows)?;
                vec![self.read(table, columns.len())]
            }
            Node::Join(join) => self.join(join)?,
            Node::Aggregate(input, keys, totals) => vec![self.aggregate(input, keys, totals, wanted)?],
            Node::Sort(input, _, None) if !matches!(wanted, Wanted::InOrder) => self.flows(input, wanted)?,
            Node::Sort(input, keys, limit) => vec![self.sort(input, keys, *limit)?],
            Node::Union(inputs) => {
                let all: Result<Vec<_>, _> = inputs.iter().map(|input| self.flows(input, Wanted::All)).collect();
                all?.into_iter().flatten().collect()
            }
        })
    }

    fn end(&mut self, flows: Vec<Flow>, sink: Sink) -> Result<usize, CpuReason> {
        let layout = Arc::new(Layout::new(&flows[0].types(), &[])?);
        self.stages.push(Stage { flows, sink, layout, scout: None });
        Ok(self.stages.len() - 1)
    }

    /// A flow of a table's first columns.
    fn read(&self, table: usize, count: usize) -> Flow {
        let mut flow = Flow::new(Source::Table(table), self.stages[table].layout.types().chain([DataType::Boolean]));
        flow.columns.truncate(count);
        flow
    }

    /// Adds a probe's variables to a flow. Returns the first one's number, and all as expressions.
    fn declare(&self, flow: &mut Flow, table: usize) -> (usize, Vec<Expr>) {
        (flow.variables.fields().len(), flow.declare(self.stages[table].layout.types().chain([DataType::Boolean])))
    }

    fn sort(&mut self, input: &Node, keys: &[(Expr, Order)], limit: Option<u64>) -> Result<Flow, CpuReason> {
        let flows = self.flows(input, Wanted::All)?;
        let count = flows[0].columns.len();
        let (columns, places) = with_keys(count, keys.iter().map(|(key, _)| key));
        let (flows, keys) =
            (projected(flows, &columns), Vec::from_iter(places.into_iter().zip(keys.iter().map(|key| key.1))));
        let scout = scout(&flows, keys[0], limit);
        let table = self.end(flows, Sink::Sorted { keys, limit })?;
        self.stages[table].scout = scout;
        Ok(self.read(table, count))
    }

    fn aggregate(&mut self, input: &Node, keys: &[Expr], totals: &[Total], wanted: Wanted) -> Result<Flow, CpuReason> {
        let count = keys.len() + totals.len();
        if count > MAX_GROUP_COLUMNS {
            return Err(CpuReason::TooManyTotals(MAX_GROUP_COLUMNS));
        }
        let arguments = totals.iter().flat_map(|total| match &total.function {
            TotalFunction::Comoment(other) if *other != total.argument => vec![&total.argument, other],
            _ => vec![&total.argument],
        });
        let mut flows =
            projected(self.flows(input, Wanted::All)?, &Vec::from_iter(keys.iter().chain(arguments).cloned()));
        // A probe costs far less than a group, so the groups that a join would drop are never made.
        if let Wanted::Partners(table, columns) = wanted
            && columns.iter().all(|&at| at < keys.len())
        {
            for flow in &mut flows {
                let (first, mut found) = self.declare(flow, table);
                let keys = columns.iter().map(|&at| flow.columns[at].clone()).collect();
                let probe = Probe { table, first, keys, condition: None, emits: Emits::Once, marks: false };
                flow.steps.extend([Step::Probe(probe)].into_iter().chain(found.pop().map(Step::Filter)));
            }
        }
        let layout = Arc::new(Layout::new(&flows[0].types()[..keys.len()], totals)?);
        self.stages.push(Stage { flows, sink: Sink::Groups(keys.len()), layout, scout: None });
        let mut groups = self.read(self.stages.len() - 1, count);
        groups.steps.extend((!keys.is_empty()).then_some(Step::Filter(Expr::Column(count))));
        Ok(groups)
    }

    fn join(&mut self, join: &Join) -> Result<Vec<Flow>, CpuReason> {
        let (emits, marks) = match join.kind {
            JoinKind::Pairs { keeps_build, keeps_probe: true } => (Emits::EachPairOrAlone, keeps_build),
            JoinKind::Pairs { keeps_build, keeps_probe: false } => (Emits::EachPair, keeps_build),
            JoinKind::Marks(Side::Build) => (Emits::EachPair, true),
            JoinKind::Marks(Side::Probe) => (Emits::Once, false),
        };
        let build = self.flows(&join.build, Wanted::All)?;
        let count = build[0].columns.len();
        let (columns, keys) = with_keys(count, join.keys.iter().map(|(key, _)| key));
        let sink = Sink::Indexed { keys, nulls_match: join.nulls_match, has_marks: marks };
        let table = self.end(projected(build, &columns), sink)?;

        let partners =
            positions(join.keys.iter().map(|(_, key)| key)).filter(|keys| emits == Emits::EachPair && !keys.is_empty());
        let mut flows = self.flows(&join.probe, partners.map_or(Wanted::All, |keys| Wanted::Partners(table, keys)))?;
        let nulls = Vec::from_iter(flows[0].types().into_iter().map(|own| Expr::Literal(None, own)));
        for flow in &mut flows {
            let (first, found) = self.declare(flow, table);
            let pair = [&found[..count], &flow.columns].concat();
            let keys = join.keys.iter().map(|(_, key)| key.over(&flow.columns)).collect();
            let condition = join.condition.as_ref().map(|condition| condition.over(&pair));
            flow.steps.push(Step::Probe(Probe { table, first, keys, condition, emits, marks }));
            match join.kind {
                JoinKind::Pairs { .. } => flow.columns = pair,
                JoinKind::Marks(Side::Probe) => flow.columns.push(found[columns.len()].clone()),
                JoinKind::Marks(Side::Build) => flow.columns.clear(),
            }
        }
        let (mut marked, mark) = (self.read(table, count), Expr::Column(columns.len()));
        match join.kind {
            JoinKind::Pairs { keeps_build: true, .. } => {
                marked.steps.push(Step::Filter(Expr::Not(mark.into())));
                marked.columns.extend(nulls);
                flows.push(marked);
            }
            JoinKind::Marks(Side::Build) => {
                self.end(flows, Sink::Marks)?;
                marked.columns.push(mark);
                flows = vec![marked];
            }
            _ => {}
        }
        Ok(flows)
    }

    /// If the flows would only copy some of the last table's columns.
    fn columns_of_last_table(&self, flows: &[Flow]) -> Option<Vec<usize>> {
        let ([flow], last) = (flows, self.stages.last()?) else { return None };
        let is_copy = flow.source == Source::Table(self.stages.len() - 1)
            && flow.steps.is_empty()
            && matches!(last.sink, Sink::Rows | Sink::Sorted { .. });
        positions(&flow.columns).filter(|_| is_copy)
    }
}

/// See [`Stage::scout`]. It reads some columns a second time, so the others must be at least as wide.
fn scout(flows: &[Flow], (column, order): (usize, Order), limit: Option<u64>) -> Option<Box<Stage>> {
    let [flow @ Flow { source: Source::Scan(_), .. }] = flows else { return None };
    let keys = projected(vec![flow.clone()], &[Expr::Column(column)]);
    let mut read = keys[0].variables_read();
    if let Some(Step::ScanFilter(filter)) = flow.steps.first() {
        read.append(&mut filter.columns());
    }
    let width = |&at: &usize| if Class::of(flow.variables.field(at).data_type()) == Some(Class::Bytes) { 4 } else { 1 };
    let is_wide = flow.variables_read().difference(&read).map(width).sum::<u32>() >= read.iter().map(width).sum();
    let fits = is_wide
        && limit? <= MAX_SCOUTED_ROWS
        && flow.probes().next().is_none()
        && positions(&keys[0].columns).is_some();
    let layout = Arc::new(Layout::new(&keys[0].types(), &[]).ok().filter(|_| fits)?);
    Some(Box::new(Stage { flows: keys, sink: Sink::Sorted { keys: vec![(0, order)], limit }, layout, scout: None }))
}
