//! Runs a subtree of a stage's plan as a fragment, on the worker that has the stage.
//!
//! The coordinator matches a stage's counters by the shape of its plan, so this adds no operator. The subtree's partitions
//! share the fragment's rows, which keeps each of them in order.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::{BoxFuture, Shared};
use futures::lock::Mutex as AsyncMutex;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::attempt::{Attempt, attempt};
use super::translate::Translation;
use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::{Plan, started_by};

#[derive(Clone)]
enum Source {
    Rows(Arc<AsyncMutex<Batches>>),
    Engine(Plan),
}

type Pending = Shared<BoxFuture<'static, Result<Source, Arc<DataFusionError>>>>;

pub fn in_stage(node: Plan) -> Plan {
    // A plan may outlive its query, so the last partition to start takes the attempt with it.
    let state = Mutex::new((node.output_partitioning().partition_count(), None::<Pending>));
    started_by(node, move |inner, partition, context| {
        let (left, kept) = &mut *state.lock();
        let pending = kept.take().unwrap_or_else(|| begin(inner, context.clone()).boxed().shared());
        *left = left.saturating_sub(1);
        *kept = (*left > 0).then(|| pending.clone());
        stream::once(pending.map(move |source| read(source.map_err(DataFusionError::Shared)?, partition, context)))
            .try_flatten()
            .boxed()
    })
}

async fn begin(plan: Plan, context: Arc<TaskContext>) -> Result<Source, Arc<DataFusionError>> {
    Ok(match attempt(plan, Translation::plan, &context).await? {
        Attempt::Rows(batches) => Source::Rows(Arc::new(AsyncMutex::new(batches.fuse().boxed()))),
        Attempt::Declined(plan) => Source::Engine(plan),
    })
}

fn read(source: Source, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    let next = |rows: Arc<AsyncMutex<Batches>>| async {
        let batch = rows.lock().await.next().await?;
        Some((batch, rows))
    };
    Ok(match source {
        Source::Rows(rows) => stream::unfold(rows, next).boxed(),
        Source::Engine(plan) => plan.execute(partition, context)?.boxed(),
    })
}
