//! What the tables made so far tell of a flow's rows. No answer depends on whether it is used.

use pagescan_format::value::Value;
use pagescan_kernels::Lane;
use pagescan_protocol::expr::{Comparison, Expr};
use pagescan_protocol::fragment::Order;

use super::context::Context;
use super::tables::Tables;
use crate::gpu::Stop;
use crate::gpu::fragment::{Emits, Flow, Plan, Probe, Sink, Source, Stage, Step, Table, values};

/// A build side of up to this many rows prunes by each of its keys, and a larger one by their range.
const MAX_LISTED_KEYS: u32 = 8192;

/// The probes at which a row without a partner ends, and before which it can have had no effect.
fn deciding<'a>(plan: &Plan, flow: &'a Flow) -> Vec<&'a Probe> {
    let mut found = Vec::new();
    for (at, step) in flow.steps.iter().enumerate() {
        let Step::Probe(probe) = step else { continue };
        let build = &plan.stages[probe.table];
        let has_partner = Expr::Column(probe.first + build.layout.columns.len());
        if probe.emits == Emits::EachPair
            || matches!(flow.steps.get(at + 1), Some(Step::Filter(next)) if *next == has_partner)
        {
            found.push(probe);
        }
        if probe.marks {
            break;
        }
    }
    found
}

/// Whether the flow has no effect, since a table in which its rows need a partner is empty.
pub fn finds_nothing(plan: &Plan, flow: &Flow, tables: &Tables) -> bool {
    deciding(plan, flow).iter().any(|probe| tables.whole(probe.table).is_some_and(|table| table.count == 0))
}

/// Whether statistics can judge it.
fn is_stored(flow: &Flow, expr: &Expr) -> bool {
    match expr {
        Expr::Column(at) => flow.is_read_directly(*at),
        Expr::Widen(operand, _) => is_stored(flow, operand),
        _ => false,
    }
}

fn compare(flow: &Flow, expr: &Expr, comparison: Comparison, value: Value) -> Expr {
    Expr::Compare(comparison, expr.clone().into(), Expr::Literal(Some(value), expr.data_type(&flow.variables)).into())
}

pub fn by_joins(lane: &mut Lane, plan: &Plan, flow: &Flow, tables: &Tables) -> Result<Option<Expr>, Stop> {
    let mut terms = Vec::new();
    for probe in deciding(plan, flow) {
        let (Sink::Indexed { keys: columns, nulls_match: false, .. }, Some(table)) =
            (&plan.stages[probe.table].sink, tables.whole(probe.table))
        else {
            continue;
        };
        let ranges = table.index.iter().flat_map(|index| &index.ranges);
        for ((key, &column), range) in
            probe.keys.iter().zip(columns).zip(ranges).filter(|((key, _), _)| is_stored(flow, key))
        {
            let listed =
                if table.count <= MAX_LISTED_KEYS { values(lane, table, 0..table.count, column)? } else { None };
            if let Some(listed) = listed {
                let mut listed = Vec::from_iter(listed.into_iter().flatten());
                listed.sort_unstable();
                listed.dedup();
                terms.push(Expr::In { operand: key.clone().into(), values: listed.into(), has_null: false });
            } else if let Some(range) = range.filter(|_| key.data_type(&flow.variables).is_primitive()) {
                let [least, greatest] = range.map(|end| Value::Int(end.into()));
                terms.extend([
                    compare(flow, key, Comparison::GtEq, least),
                    compare(flow, key, Comparison::LtEq, greatest),
                ]);
            }
        }
    }
    Ok(Expr::all(terms))
}

/// What holds for every row whose `key` sorts no later than that of the last row of `best`, which has it in `column`.
pub fn by_threshold(
    lane: &mut Lane,
    flow: &Flow,
    (key, order): (&Expr, Order),
    (best, column): (&Table, usize),
) -> Result<Option<Expr>, Stop> {
    if !is_stored(flow, key) || flow.probes().any(|probe| probe.marks) {
        return Ok(None);
    }
    let comparison = if order.descending { Comparison::GtEq } else { Comparison::LtEq };
    let is_null = order.nulls_first.then(|| Expr::IsNull(key.clone().into()));
    Ok(match values(lane, best, best.count - 1..best.count, column)?.and_then(|mut one| one.remove(0)) {
        Some(last) => Some(Expr::Or(is_null.into_iter().chain([compare(flow, key, comparison, last)]).collect())),
        None => is_null,
    })
}

/// Where a stage's only key of groups is likely to lie, if it is an integer that a scan or a join has bounds for.
pub fn key_range(context: &Context, stage: &Stage, tables: &Tables) -> Option<[i64; 2]> {
    let (Sink::Groups(1), flow) = (&stage.sink, &stage.flows[0]) else { return None };
    let &Expr::Column(variable) = &flow.columns[0] else { return None };
    let probed = flow.probes().filter(|probe| probe.first <= variable).last();
    let (table, column) = match (probed, flow.source) {
        _ if !stage.layout.columns[0].is_signed_word() => return None,
        (Some(probe), _) => (probe.table, variable - probe.first),
        (None, Source::Table(table)) => (table, variable),
        (None, Source::Scan(scan)) => return context.narrowing.range(scan, variable),
        (None, Source::Input(_)) => return None,
    };
    let Sink::Indexed { keys, .. } = &context.plan.stages[table].sink else { return None };
    tables.whole(table)?.index.as_ref()?.ranges[keys.iter().position(|&key| key == column)?]
}
