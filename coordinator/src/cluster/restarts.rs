//! A statement that cannot do without a worker waits for it to be restarted.

use std::time::Instant;

use futures::future::BoxFuture;
use pagescan_error::{ErrorKind, Result};

use super::Cluster;

/// Plans again each time that a worker joins. Meanwhile it holds no thread and no permit.
pub fn outlasting<'a, T: Send + 'a>(
    cluster: &'a Cluster,
    plan: impl Fn() -> BoxFuture<'a, Result<T>> + Send + 'a,
) -> BoxFuture<'a, Result<T>> {
    let patience = cluster.settings.restart_wait;
    let Some(registry) = cluster.registry().filter(|_| cluster.settings.retries) else { return plan() };
    Box::pin(async move {
        let started = Instant::now();
        loop {
            let before = registry.revision();
            let error = match plan().await {
                Err(error) if error.kind() == ErrorKind::WorkerLost => error,
                outcome => return outcome,
            };
            let left = patience.saturating_sub(started.elapsed());
            if left.is_zero() || tokio::time::timeout(left, registry.has_joined(before, patience)).await != Ok(true) {
                return Err(error);
            }
        }
    })
}
