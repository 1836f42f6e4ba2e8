//! Stops every task that the engine has spawned for a query. Dropping its result is not enough, since a plan
//! keeps its tasks alive, and a worker keeps plans in a cache.

use std::any::Any;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

tokio::task_local! {
    static STOP: CancellationToken;
}

type Output = Box<dyn Any + Send>;

struct Inherit;

impl JoinSetTracer for Inherit {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let Ok(stop) = STOP.try_with(CancellationToken::clone) else { return task };
        async move {
            match STOP.scope(stop.clone(), stop.run_until_cancelled(task)).await {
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
pub async fn scope<T>(stop: CancellationToken, work: impl Future<Output = T>) -> T {
    // Only the first call sets it.
    _ = set_join_set_tracer(&Inherit);
    STOP.scope(stop, work).await
}
