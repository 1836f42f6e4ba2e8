//! Stops every task that the engine has spawned for a query. Dropping its result is not enough, since a plan
//! keeps its tasks alive, and a worker keeps plans in a cache.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::execution::memory_pool::MemoryPool;
use futures::FutureExt;
use futures::future::BoxFuture;
use pagescan_error::{Error, ErrorKind};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::errors::to_engine;

tokio::task_local! {
    /// The engine's calls to functions carry neither, so they travel with the task.
    static QUERY: (CancellationToken, Arc<dyn MemoryPool>);
}

type Output = Box<dyn Any + Send>;

struct Inherit;

impl JoinSetTracer for Inherit {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let Ok((stop, pool)) = QUERY.try_with(Clone::clone) else { return task };
        async move {
            match QUERY.scope((stop.clone(), pool), stop.run_until_cancelled(task)).await {
                Some(output) => output,
                // Its work is dropped. It has no result to give, and ends with its owner.
                None => std::future::pending().await,
            }
        }
        .in_current_span()
        .boxed()
    }

    fn trace_block(&self, task: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        task
    }
}

/// Tasks that `work` spawns, and theirs in turn, stop with `stop`. Their streams may then look complete, so
/// whoever reads one must look at `stop` too.
pub async fn scope<T>(stop: CancellationToken, pool: Arc<dyn MemoryPool>, work: impl Future<Output = T>) -> T {
    // Only the first call sets it.
    _ = set_join_set_tracer(&Inherit);
    QUERY.scope((stop, pool), work).await
}

/// For work that can go on for long without yielding.
pub fn check() -> Result<()> {
    match QUERY.try_with(|(stop, _)| stop.is_cancelled()) {
        Ok(true) => Err(to_engine(Error::new(ErrorKind::Cancelled, "the query has ended"))),
        _ => Ok(()),
    }
}

/// The memory of the query whose task this is.
pub fn pool() -> Option<Arc<dyn MemoryPool>> {
    QUERY.try_with(|(_, pool)| pool.clone()).ok()
}
