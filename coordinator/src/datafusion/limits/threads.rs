//! Plans and runs statements apart from the threads that serve, which so stay free to answer, cancel and shut down.

use std::sync::{Arc, LazyLock};

use datafusion::execution::memory_pool::MemoryPool;
use futures::future::BoxFuture;
use pagescan_error::{Error, Result};
use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinError, JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::budget::Budget;
use crate::runtime::{Runtime, stop};

/// Without optimization, the engine's frames for the longest chain are larger than a thread's own stack.
const PLANNING_STACK: usize = if cfg!(debug_assertions) { 96 << 20 } else { 12 << 20 };

/// An operator can hold a thread for each core without yielding, and other queries must run meanwhile.
static ENGINE: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    // Some of the engine's recursions get more stack as they need it. Those that they start, such as printing or
    // cloning, do not, and so must find enough for the deepest tree.
    recursive::set_minimum_stack_size(12 << 20);
    recursive::set_stack_allocation_size(32 << 20);
    let threads = std::thread::available_parallelism().map_or(1, usize::from) * 2 + 8;
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("engine").thread_stack_size(16 << 20).enable_all();
    builder.build().expect("the engine's threads can start")
});

struct AbortOnDrop<T>(JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A panic fails only its statement.
fn failure(error: JoinError) -> Error {
    let Ok(panic) = error.try_into_panic() else { return Error::internal("the engine's task was aborted") };
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let unforeseen = || Error::internal(format!("the engine failed on this statement: {}", text.unwrap_or("a panic")));
    panic.downcast_ref::<Error>().cloned().unwrap_or_else(unforeseen)
}

/// Runs `work` on a thread of its own from a pool, within a [`Budget`]. If this future is dropped, `work` ends at its
/// next checkpoint.
pub async fn plan<T: Send + 'static>(runtime: &Runtime, work: BoxFuture<'static, Result<T>>) -> Result<T> {
    let budget = Arc::new(Budget::new(runtime));
    let (stop, pool, serving) = (budget.stop.clone(), runtime.for_query().memory_pool.clone(), Handle::current());
    let _abandon = stop.clone().drop_guard();
    let work = stop::scope(stop.clone(), pool, budget.clone().spend(work)).in_current_span();
    // Connections that it opens belong to the runtime that serves.
    let planning = move || serving.block_on(stop.run_until_cancelled(work));
    let planning = ENGINE.spawn_blocking(|| stacker::maybe_grow(PLANNING_STACK, PLANNING_STACK, planning));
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
pub async fn run<T: Send + 'static>(pool: Arc<dyn MemoryPool>, work: BoxFuture<'static, Result<T>>) -> Result<T> {
    let stop = CancellationToken::new().drop_guard();
    spawn(stop::scope(stop.token().clone(), pool, work)).await?
}

/// The tasks that `work` spawns are on the engine's threads too.
pub async fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let mut task = AbortOnDrop(ENGINE.spawn(work.in_current_span()));
    (&mut task.0).await.map_err(failure)
}
