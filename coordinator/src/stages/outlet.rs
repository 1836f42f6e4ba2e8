//! Where a task's rows leave it, and the bound on those that wait there.
//!
//! ```text
//! input --(waits while the queues are full)--> RepartitionExec --> a queue for each partition of the next stage
//! ```
//!
//! The engine's repartition reads on while any one of its queues is empty. So all the rows by which one reader lags behind
//! the fastest would pile up. The repartition therefore gets a memory pool that tells how much is queued.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{BroadcastExec, DistributedConfig};
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_error::Error;
use pagescan_protocol::flight::ipc::least_bytes;
use tokio::sync::watch;

use crate::datafusion::tap::{Plan, over, started_by, tapped};
use crate::runtime::errors::to_engine;

/// The queues get this part of a query's memory, and one batch for each of them gets half as much.
const QUEUES_PER_MEMORY: usize = 32;
const QUEUE_BYTES: (usize, usize) = (1 << 20, 256 << 20);
/// The size of batches is settled before the plan is known.
const LIKELY_ROW_BYTES: usize = 256;
const MIN_BATCH_ROWS: usize = 256;
/// A reader may be waiting for rows that lie behind another's. If none takes a batch for so long, the bound doubles.
const PATIENCE: Duration = Duration::from_secs(2);
const MESSAGE_BYTES: usize = 3 << 20;

/// One task's.
#[derive(Debug)]
pub struct Outlet {
    /// The query's, in which the rest of the task runs.
    runtime: Arc<RuntimeEnv>,
    queued: watch::Sender<usize>,
    usual_bound: usize,
    bound: AtomicUsize,
}

/// In a task's configuration, the rows of the batches below its outlet.
struct InnerBatchRows(usize);

impl Outlet {
    pub fn new(runtime: Arc<RuntimeEnv>, query_memory: usize) -> Arc<Self> {
        let usual_bound = (query_memory / QUEUES_PER_MEMORY).clamp(QUEUE_BYTES.0, QUEUE_BYTES.1);
        Arc::new(Self { runtime, queued: watch::Sender::new(0), usual_bound, bound: usual_bound.into() })
    }

    /// For the task's session, in which the engine runs the operator that deals out the rows.
    pub fn runtime(self: &Arc<Self>) -> Arc<RuntimeEnv> {
        Arc::new(RuntimeEnv { memory_pool: self.clone(), ..RuntimeEnv::clone(&self.runtime) })
    }

    /// A repartition fills a batch for each of its queues at once, so the more there are, the smaller those must be.
    pub fn configure(&self, config: &mut SessionConfig) -> Result<()> {
        let tasks = DistributedConfig::from_session_config(config)?.max_tasks_per_stage.max(1);
        let (usual, queues) = (config.batch_size(), tasks * config.target_partitions());
        let rows = (self.usual_bound / 2 / queues / LIKELY_ROW_BYTES).max(MIN_BATCH_ROWS).min(usual);
        config.set_extension(Arc::new(InnerBatchRows(usual)));
        config.options_mut().execution.batch_size = ConfigNonZeroUsize::try_new(rows)?;
        Ok(())
    }

    /// The engine replaces the operator that deals out a task's rows, and keeps that operator's input.
    pub fn fit(self: &Arc<Self>, plan: Plan) -> Result<Plan> {
        match plan.is::<RepartitionExec>() || plan.is::<BroadcastExec>() {
            true => over(plan.clone(), vec![self.clone().fed_by(plan.children()[0].clone())]),
            false => Ok(self.clone().fed_by(in_messages(plan)?)),
        }
    }

    fn fed_by(self: Arc<Self>, input: Plan) -> Plan {
        started_by(input, move |input, partition, context| {
            let batches = match input.execute(partition, self.inner_context(&context)) {
                Ok(batches) => batches,
                Err(error) => return stream::iter([Err(error)]).boxed(),
            };
            // The engine's sender would take a panic for the end of the rows.
            let failed = |_| Err(to_engine(Error::internal("the engine failed on a stage of this statement")));
            let batches = AssertUnwindSafe(batches).catch_unwind().map(move |batch| batch.unwrap_or_else(failed));
            let next = stream::unfold((self.clone(), batches), |(outlet, mut batches)| async move {
                outlet.until_there_is_room().await;
                Some((batches.next().await?, (outlet, batches)))
            });
            next.fuse().boxed()
        })
    }

    fn inner_context(&self, outer: &TaskContext) -> Arc<TaskContext> {
        let config = outer.session_config().clone();
        let rows = config.get_extension::<InnerBatchRows>().map_or(config.batch_size(), |rows| rows.0);
        Arc::new(TaskContext::new(
            outer.task_id(),
            outer.session_id(),
            config.with_batch_size(rows),
            outer.scalar_functions().clone(),
            outer.higher_order_functions().clone(),
            outer.aggregate_functions().clone(),
            outer.window_functions().clone(),
            self.runtime.clone(),
        ))
    }

    async fn until_there_is_room(&self) {
        let mut queued = self.queued.subscribe();
        loop {
            let bytes = *queued.borrow_and_update();
            if bytes <= self.usual_bound {
                return self.bound.store(self.usual_bound, Relaxed);
            } else if bytes <= self.bound.load(Relaxed) {
                return;
            } else if tokio::time::timeout(PATIENCE, queued.changed()).await.is_err() {
                self.bound.fetch_max(2 * bytes, Relaxed);
            }
        }
    }

    /// Of the outlet's consumers, only the queues can spill.
    fn count(&self, reservation: &MemoryReservation, change: impl FnOnce(&mut usize)) {
        if reservation.consumer().can_spill() {
            self.queued.send_modify(change);
        }
    }
}

/// Each batch becomes one message. It is cut before a last projection, which may spell out views.
fn in_messages(plan: Plan) -> Result<Plan> {
    if plan.is::<CoalescePartitionsExec>() || plan.is::<ProjectionExec>() {
        return over(plan.clone(), vec![in_messages(plan.children()[0].clone())?]);
    }
    let pieces = |batch: RecordBatch| {
        let (rows, bytes) = (batch.num_rows(), batch.columns().iter().map(|array| least_bytes(array)).sum::<usize>());
        let step = rows.div_ceil(bytes.div_ceil(MESSAGE_BYTES).max(1)).max(1);
        stream::iter((0..rows).step_by(step).map(move |start| Ok(batch.slice(start, step.min(rows - start)))))
    };
    Ok(tapped(plan, move |_, batches, _| batches.map_ok(pieces).try_flatten().boxed()))
}

impl fmt::Display for Outlet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.runtime.memory_pool, out)
    }
}

impl MemoryPool for Outlet {
    fn name(&self) -> &str {
        "outlet"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.runtime.memory_pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.runtime.memory_pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.runtime.memory_pool.grow(reservation, bytes);
        self.count(reservation, |queued| *queued += bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.runtime.memory_pool.shrink(reservation, bytes);
        self.count(reservation, |queued| *queued -= bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.runtime.memory_pool.try_grow(reservation, bytes)?;
        self.count(reservation, |queued| *queued += bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.runtime.memory_pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.runtime.memory_pool.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::physical_expr::expressions::col;
    use datafusion::physical_plan::Partitioning;
    use datafusion::physical_plan::common::collect;

    use super::*;

    const BATCHES: i64 = 128;

    fn ids() -> Plan {
        let batch = |at: i64| {
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(at * 8192..(at + 1) * 8192));
            RecordBatch::try_from_iter([("id", ids)]).unwrap()
        };
        MemorySourceConfig::try_new_exec(&[(0..BATCHES).map(batch).collect()], batch(0).schema(), None).unwrap()
    }

    #[tokio::test]
    async fn a_reader_that_lags_holds_back_the_others_but_not_for_ever() {
        let (input, outlet) = (ids(), Outlet::new(Arc::default(), 0));
        let halves = Partitioning::Hash(vec![col("id", &input.schema()).unwrap()], 2);
        let plan = outlet.fit(Arc::new(RepartitionExec::try_new(input, halves).unwrap())).unwrap();
        let context = Arc::new(TaskContext::default().with_runtime(outlet.runtime()));
        let [fast, late] = [0, 1].map(|partition| plan.execute(partition, context.clone()).unwrap());
        let fast = tokio::spawn(collect(fast));
        outlet.queued.subscribe().wait_for(|&bytes| bytes > QUEUE_BYTES.0).await.unwrap();
        tokio::time::sleep(PATIENCE / 4).await;
        assert!(!fast.is_finished() && outlet.reserved() < QUEUE_BYTES.0 * 3 / 2, "{}", outlet.reserved());

        let batches = [fast.await.unwrap().unwrap(), collect(late).await.unwrap()].concat();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), BATCHES as usize * 8192);
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_not_the_end_of_the_rows() {
        let failing = tapped(ids(), |_, batches, _| batches.map(|_| panic!("a fault")).boxed());
        let plan = Outlet::new(Arc::default(), 0).fit(failing).unwrap();
        let error = collect(plan.execute(0, Arc::default()).unwrap()).await.unwrap_err();
        assert!(error.to_string().contains("the engine failed on a stage"), "{error}");
    }
}
