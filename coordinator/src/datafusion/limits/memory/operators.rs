//! Guards the operators of a finished plan that keep or copy values without counting them. Each node guards the part
//! of a plan that it runs itself, so no guard travels in a stage.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryReservation};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CaseExpr, CastExpr, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::flight::ipc::with_layouts;

use super::call::{bytes_within, is_fixed};
use super::reservations::{SLIGHT_BYTES, reserve, resize};
use super::{bytes, joins, tables, windows};
use crate::datafusion::tap::{BATCH_ROWS, Plan, counted, over, tapped};
use crate::runtime::errors::to_engine;
use crate::runtime::stop;

const MAX_NEW_GROUPS: usize = 1 << 17;
/// A constant that is narrower takes little, even for each row of a batch.
const WIDE_BYTES: usize = 100;
const BATCHES_IN_MEMORY: usize = 64;

pub fn guard(plan: Plan) -> Result<Plan> {
    let own = |node: Plan| {
        let next = if node.is_network_boundary() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
        Ok(Transformed::new(node, false, next))
    };
    let guarded = |node: Plan| {
        let new = guard_one(guard_constants(node.clone())?)?;
        Ok(Transformed::new_transformed(new.clone(), !Arc::ptr_eq(&new, &node)))
    };
    plan.transform_down_up(own, guarded).data()
}

fn guard_one(node: Plan) -> Result<Plan> {
    if let Some(window) = node.downcast_ref::<WindowAggExec>() {
        windows::guard(node.clone(), window.window_expr(), false)
    } else if let Some(window) = node.downcast_ref::<BoundedWindowAggExec>() {
        windows::guard(node.clone(), window.window_expr(), true)
    } else if let Some(sink) = node.downcast_ref::<DataSinkExec>() {
        over(node.clone(), vec![counted(sink.input().clone(), tables::NAME, tables::keep)])
    } else if let Some(unnest) = node.downcast_ref::<UnnestExec>() {
        over(node.clone(), vec![guard_unnested(unnest)])
    } else if let Some(sort) = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none()) {
        over(node.clone(), vec![in_small_batches(sort.input().clone())])
    } else if let Some(groups) = node.downcast_ref::<AggregateExec>()
        && groups.group_expr().groups().len() > MAX_NEW_GROUPS / BATCH_ROWS
    {
        over(node.clone(), vec![guard_sets(groups)])
    } else {
        joins::guard(node)
    }
}

fn make_room(reservation: &MemoryReservation, bytes: usize) -> Result<()> {
    resize(reservation, if bytes > SLIGHT_BYTES { bytes } else { 0 })
}

/// A constant that is a result, or a branch of `CASE`, is copied for each row. One that is compared is not.
fn guard_constants(node: Plan) -> Result<Plan> {
    let [input] = node.children()[..] else { return Ok(node) };
    let (mut literals, mut subqueries) = (0, Vec::new());
    node.apply_expressions(&mut |root| {
        let mut widest = 0;
        let mut note = |copied: &Arc<dyn PhysicalExpr>| -> Result<()> {
            widest = widest.max(copied.downcast_ref::<Literal>().map_or(0, |literal| bytes_within(literal.value())));
            if copied.is::<ScalarSubqueryExpr>() && !is_fixed(&copied.data_type(&input.schema())?) {
                subqueries.push(copied.clone());
            }
            Ok(())
        };
        note(root)?;
        root.apply(|part| {
            if part.is::<CaseExpr>() || part.is::<CastExpr>() {
                part.children().into_iter().try_for_each(&mut note)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        literals += widest;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if literals < WIDE_BYTES && subqueries.is_empty() {
        return Ok(node);
    }
    let input = counted(input.clone(), "a constant in each row", move |batch, reservation| {
        let width = |subquery: &Arc<dyn PhysicalExpr>| match subquery.evaluate(&batch) {
            Ok(ColumnarValue::Scalar(value)) => bytes_within(&value),
            _ => 0,
        };
        let width = literals + subqueries.iter().map(width).sum::<usize>();
        make_room(reservation, width * batch.num_rows()).map(|()| batch)
    });
    over(node, vec![input])
}

/// A row makes a group in every grouping set, and the engine counts its groups only after each batch.
fn guard_sets(groups: &AggregateExec) -> Plan {
    let rows = (MAX_NEW_GROUPS / groups.group_expr().groups().len()).max(1);
    let slices = move |batch: RecordBatch| {
        let starts = (0..batch.num_rows()).step_by(rows);
        stream::iter(
            starts.map(move |start| stop::check().map(|()| batch.slice(start, rows.min(batch.num_rows() - start)))),
        )
    };
    tapped(groups.input().clone(), move |_, batches, _| batches.map_ok(slices).try_flatten().boxed())
}

/// A sort must find room for a whole batch, with all the buffers that it shares with others. Where that is a good part of
/// the memory, it gets small copies instead.
fn in_small_batches(input: Plan) -> Plan {
    tapped(input, |_, batches, context| {
        let MemoryLimit::Finite(limit) = context.memory_pool().memory_limit() else { return batches };
        let rows = context.session_config().batch_size();
        let copies = move |batch: RecordBatch| {
            if batch.get_array_memory_size() <= limit / BATCHES_IN_MEMORY {
                return stream::iter([Ok(batch)]).left_stream();
            }
            let (starts, all) = ((0..batch.num_rows()).step_by(rows), batch.num_rows());
            let copy = move |start: usize| {
                let picked = UInt64Array::from_iter_values(start as u64..all.min(start + rows) as u64);
                with_layouts(&take_record_batch(&batch, &picked)?, batch.schema_ref()).map_err(to_engine)
            };
            stream::iter(starts.map(copy)).right_stream()
        };
        batches.map_ok(copies).try_flatten().boxed()
    })
}

/// A row's other columns are copied for each element of its lists, a batch of elements or one whole row at a time.
fn guard_unnested(unnest: &UnnestExec) -> Plan {
    let lists = Vec::from_iter(unnest.list_column_indices().iter().map(|list| list.index_in_input_schema));
    counted(unnest.input().clone(), "unnest", move |batch, reservation| {
        let others = batch.columns().iter().enumerate().filter(|(at, _)| !lists.contains(at)).map(|(_, column)| column);
        let (widths, mut needed) = (bytes::to_copy_each(others, batch.num_rows()), 0);
        for counts in lists.iter().filter_map(|&at| bytes::counts(batch.column(at))) {
            let rows = || counts.iter().zip(&widths).map(|(count, width)| count.saturating_mul(*width));
            let of_batch = widths.iter().max().map_or(0, |widest| widest * BATCH_ROWS);
            needed = rows().fold(0, usize::saturating_add).min(rows().fold(of_batch, usize::max)).max(needed);
        }
        make_room(reservation, needed).map(|()| batch)
    })
}

/// Views that share their text are spelt out for the client.
pub fn reserve_for_sending(batch: &RecordBatch) -> Result<Option<MemoryReservation>> {
    let more = bytes::of_batch(batch).saturating_sub(batch.get_array_memory_size());
    (more > BATCH_ROWS << 10).then(|| reserve("a batch of the result", more)).transpose()
}
