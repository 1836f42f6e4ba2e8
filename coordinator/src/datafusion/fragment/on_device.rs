//! Runs a plan for a client that wants its rows on the GPU.
//!
//! The engine's operators take only the host's batches. So those at the top that merely pick columns or the first rows are
//! peeled off, and applied to the GPU's batches here. If a scan or a fragment is left, the worker keeps its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::api::DeviceWorker;
use pagescan_protocol::device::Placed;

use super::attempt::{Attempt, PlacedRows, attempt_on};
use super::on_gpu::OnGpu;
use super::place::is_one_fragment;
use super::translate::Translation;
use crate::datafusion::arrange::ArrangeExec;
use crate::datafusion::tap::Plan;
use crate::runtime::errors::to_engine;
use crate::scan::ScanExec;

/// A plan's result is these columns of the first rows of `source`.
struct Peeled {
    source: Plan,
    columns: Vec<usize>,
    limit: Option<usize>,
}

fn peel(plan: &Plan) -> Peeled {
    let mut own = Peeled { source: plan.clone(), columns: (0..plan.schema().fields().len()).collect(), limit: None };
    loop {
        let node = &own.source;
        if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let picked = |&at: &usize| projection.expr()[at].expr.downcast_ref::<Column>().map(Column::index);
            let Some(columns) = own.columns.iter().map(picked).collect() else { return own };
            own.columns = columns;
        } else if !(node.is::<CoalescePartitionsExec>()
            || node.is::<RepartitionExec>()
            || node.is::<CooperativeExec>()
            || node.is::<LocalLimitExec>()
            || node.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() == 0)
            || node.downcast_ref::<ArrangeExec>().is_some_and(ArrangeExec::only_restores_order))
        {
            return own;
        }
        // A limit for each partition lies below one for all, which is no larger.
        own.limit = own.limit.into_iter().chain(node.fetch()).min();
        own.source = node.children()[0].clone();
    }
}

fn on_host(plan: Plan, context: Arc<TaskContext>) -> Result<PlacedRows> {
    Ok(execute_stream(plan, context)?.map_ok(Placed::Host).boxed())
}

/// The rows that only the engine can make come on the host. All of the plan's scans are the device's own worker's.
pub async fn execute(plan: Plan, context: Arc<TaskContext>, device: Arc<dyn DeviceWorker>) -> Result<PlacedRows> {
    let Peeled { source, columns, limit } = peel(&plan);
    if let Some(rows) = source.downcast_ref::<ScanExec>().and_then(|scan| scan.on_device(&columns, &*device)) {
        return Ok(first_rows(rows, limit, device));
    }
    let attempt = if source.is::<OnGpu>() {
        attempt_on(Some(&*device), source.children()[0].clone(), Translation::marked, &context).await?
    } else if is_one_fragment(&source, limit.is_some()) {
        attempt_on(Some(&*device), source, Translation::plan, &context).await?
    } else {
        return on_host(plan, context);
    };
    let rows = match attempt {
        Attempt::Rows(rows) => rows,
        Attempt::Declined(source) => on_host(source, context)?,
    };
    let project = move |rows: Result<Placed>| match rows? {
        Placed::Host(batch) => Ok(Placed::Host(batch.project(&columns)?)),
        Placed::Device(batch) => Ok(Placed::Device(batch.project(&columns))),
    };
    Ok(first_rows(rows.map(project).boxed(), limit, device))
}

fn first_rows(rows: PlacedRows, limit: Option<usize>, device: Arc<dyn DeviceWorker>) -> PlacedRows {
    let next = async |(mut rows, left, device): (PlacedRows, usize, Arc<dyn DeviceWorker>)| {
        let Some(next) = (if left > 0 { rows.try_next().await? } else { None }) else { return Ok(None) };
        let next = match next {
            Placed::Host(batch) if batch.num_rows() > left => Placed::Host(batch.slice(0, left)),
            Placed::Device(batch) if batch.rows > left => {
                Placed::Device(device.head(batch, left).await.map_err(to_engine)?)
            }
            whole => whole,
        };
        let left = left - next.rows();
        Ok(Some((next, (rows, left, device))))
    };
    stream::try_unfold((rows, limit.unwrap_or(usize::MAX), device), next).boxed()
}
