//! Plans and runs statements apart from the threads that serve, which so stay free to answer, cancel and shut down.

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use futures::future::BoxFuture;
use pagescan_error::{Error, Result};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::budget::Budget;
use crate::runtime::engine_threads::{Size, failure};
use crate::runtime::{Runtime, stop};

/// Without optimization, the engine's frames for the longest chain are larger than a thread's own stack.
const PLANNING_STACK: usize = if cfg!(debug_assertions) { 96 << 20 } else { 12 << 20 };

/// Runs `work` on a thread of its own from a pool, within a [`Budget`]. If this future is dropped, `work` ends at its
/// next checkpoint.
pub async fn plan<T: Send + 'static>(runtime: &Runtime, work: BoxFuture<'static, Result<T>>) -> Result<T> {
    let budget = Arc::new(Budget::new(runtime));
    let (stop, pool, serving) = (budget.stop.clone(), runtime.for_query().memory_pool.clone(), Handle::current());
    let _abandon = stop.clone().drop_guard();
    let work = stop::scope(stop.clone(), pool, budget.clone().spend(work)).in_current_span();
    // Connections that it opens belong to the runtime that serves.
    let planning = move || serving.block_on(stop.run_until_cancelled(work));
    let planning =
        Size::Small.threads().spawn_blocking(|| stacker::maybe_grow(PLANNING_STACK, PLANNING_STACK, planning));
    tokio::select! {
        biased;
        outcome = planning => outcome.map_err(failure)?.ok_or_else(|| Error::internal("the planning was stopped"))?,
        late = budget.out_of_time() => Err(late),
    }
}

/// The engine recurses over set operations with little regard for what it calls. A long statement may have many.
pub async fn with_stack_for<T>(sql: &str, planning: impl Future<Output = T>) -> T {
    let (bytes, mut planning) = ((sql.len() << 11).min(64 << 20), Box::pin(planning));
    std::future::poll_fn(|task| stacker::maybe_grow(bytes, bytes, || planning.as_mut().poll(task))).await
}

/// Runs a plan's `work`, and the tasks that it spawns, until this future ends or is dropped.
pub async fn run_as<T: Send + 'static>(
    size: Size,
    pool: Arc<dyn MemoryPool>,
    work: BoxFuture<'static, Result<T>>,
) -> Result<T> {
    let stop = CancellationToken::new().drop_guard();
    size.spawn(stop::scope(stop.token().clone(), pool, work)).await?
}

/// The same for work of any size.
pub async fn run<T: Send + 'static>(pool: Arc<dyn MemoryPool>, work: BoxFuture<'static, Result<T>>) -> Result<T> {
    run_as(Size::Large, pool, work).await
}

/// The tasks that `work` spawns are on the engine's threads too.
pub async fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    Size::Large.spawn(work).await
}
