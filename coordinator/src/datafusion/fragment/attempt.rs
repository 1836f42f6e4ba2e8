//! Has a worker run a subtree as a fragment.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use futures::future::{ready, try_join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::api::DeviceWorker;
use pagescan_protocol::device::{self, Placed};
use pagescan_protocol::fragment::{FragmentEvent, FragmentRequest, Node};
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::stats::Stats;

use super::expressions::{Outcome, columns_of};
use super::inputs::Collected;
use super::scans::Scans;
use super::translate::Translation;
use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::Plan;
use crate::runtime::errors::to_engine;
use crate::scan::relabel;

pub type PlacedRows = BoxStream<'static, Result<Placed>>;

pub enum Attempt<Rows = Batches> {
    Rows(Rows),
    /// The engine must run this in the subtree's place.
    Declined(Plan),
}

/// It translates the plan only now, when the values of its scalar subqueries are known.
pub async fn attempt(
    plan: Plan,
    translate: fn(&Plan) -> Outcome<Translation>,
    context: &Arc<TaskContext>,
) -> Result<Attempt> {
    let on_host = |rows: Result<Placed>| match rows? {
        Placed::Host(batch) => Ok(batch),
        Placed::Device(_) => Err(to_engine(device::unasked())),
    };
    Ok(match attempt_on(None, plan, translate, context).await? {
        Attempt::Rows(rows) => Attempt::Rows(rows.map(on_host).boxed()),
        Attempt::Declined(plan) => Attempt::Declined(plan),
    })
}

/// The same, but a `device` takes a fragment of any size, and keeps its rows.
pub async fn attempt_on(
    device: Option<&dyn DeviceWorker>,
    plan: Plan,
    translate: fn(&Plan) -> Outcome<Translation>,
    context: &Arc<TaskContext>,
) -> Result<Attempt<PlacedRows>> {
    let take = if device.is_some() { Scans::of_any_size } else { Scans::taken };
    let taken = translate(&plan).ok().and_then(|found| Some((take(&found.scans)?, found)));
    let Some((scans, Translation { root, inputs, .. })) = taken else { return Ok(Attempt::Declined(plan)) };
    let inputs = try_join_all(inputs.into_iter().map(|(input, _)| Collected::new(input, context))).await?;
    let mut record = scans.first().recorder(0);
    let outcome = match rows_of(&inputs)? {
        Some(rows) => send(device, root, scans, rows, plan.schema()).await?,
        None => Err("the engine has too many rows for it".to_owned()),
    };
    let mut stats = Stats::default();
    let attempt = match outcome {
        Ok(batches) => {
            stats.fragments_run_gpu = 1;
            Attempt::Rows(batches)
        }
        Err(reason) => {
            tracing::debug!("the CPU runs a fragment: {reason}");
            stats.fragment_reasons.insert(reason, 1);
            Attempt::Declined(with_replays(plan, inputs)?)
        }
    };
    record(&stats, &[]);
    Ok(attempt)
}

/// The inner error is why the worker has declined.
async fn send(
    device: Option<&dyn DeviceWorker>,
    root: Node,
    scans: Scans,
    inputs: Rows,
    schema: SchemaRef,
) -> Result<Result<PlacedRows, String>> {
    let mut recorders = Vec::from_iter(scans.each().map(|scan| scan.recorder(0)));
    let request = FragmentRequest { query: scans.first().plan.tag.query, root, scans: scans.for_request(), inputs };
    tracing::trace!(target: MOMENTS, "a fragment is sent");
    let mut events = match device {
        Some(device) => device.run_fragment(request, Arc::new(scans), schema.clone()),
        None => scans.worker().clone().run_fragment(request, Arc::new(scans)),
    };
    let first = loop {
        match events.try_next().await.map_err(to_engine)? {
            Some(FragmentEvent::Read(scan, stats, reads)) => recorders[scan](&stats, &reads),
            Some(FragmentEvent::Declined(reason)) => return Ok(Err(reason)),
            first => break first,
        }
    };
    let mut batch = move |event: FragmentEvent| match event {
        FragmentEvent::Batch(batch) => {
            let mut stats = Stats::default();
            stats.rows_returned = batch.rows() as u64;
            recorders[0](&stats, &[]);
            Ok(Some(if let Placed::Host(batch) = batch { Placed::Host(relabel(&batch, &schema)?) } else { batch }))
        }
        FragmentEvent::Read(scan, stats, reads) => {
            recorders[scan](&stats, &reads);
            Ok(None)
        }
        FragmentEvent::Declined(reason) => internal_err!("a fragment was declined after its first rows: {reason}"),
    };
    let all = stream::iter(first.map(Ok)).chain(events).map_err(to_engine);
    Ok(Ok(all.try_filter_map(move |event| ready(batch(event))).boxed()))
}

type Rows = Vec<(SchemaRef, Vec<RecordBatch>)>;

/// In the types that a fragment has for them.
fn rows_of(inputs: &[Collected]) -> Result<Option<Rows>> {
    let of_input = |input: &Collected| {
        let schema = Arc::new(columns_of(&input.plan.schema()));
        let batches = input.batches()?.map(|batch| relabel(batch, &schema)).collect::<Result<_>>();
        Some(batches.map(|batches| (schema, batches)))
    };
    inputs.iter().map(of_input).collect::<Option<Result<_>>>().transpose()
}

fn with_replays(plan: Plan, mut inputs: Vec<Collected>) -> Result<Plan> {
    let replay = |node: Plan| {
        Ok(match inputs.iter().position(|input| Arc::ptr_eq(&input.plan, &node)) {
            Some(at) => Transformed::new(inputs.swap_remove(at).replay(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    };
    plan.transform_down(replay).data()
}
