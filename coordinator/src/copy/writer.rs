//! Chooses the worker that stores a result, and keeps a cluster's lists of files in step with that.

use std::sync::Arc;

use pagescan_cluster::registry::may_lie_under;
use pagescan_cluster::stores::is_url;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::stats::Stats;
use pagescan_protocol::writing::WriteTarget;

use crate::catalog::statement;
use crate::cluster::{Cluster, Listed, Member};
use crate::scan::rendezvous;

/// Writes to one place go to one worker, whose lock then keeps them apart.
pub async fn choose(cluster: &Cluster, target: &WriteTarget) -> Result<Arc<Member>> {
    let (view, location) = (statement::view(cluster).await?, target.location.as_str());
    let mut unreachable = statement::with(|statement| statement.unreachable.clone());
    let mut able = Vec::new();
    for (at, member) in view.workers.iter().enumerate().filter(|(at, _)| !unreachable.contains_key(at)) {
        able.extend(member.check_if_lost().await.ok().map(|()| at));
    }
    // Each of a cluster's workers sees only its own folder, and the table would be what they all have.
    if cluster.registry().is_some() && !is_url(location) {
        let files = match cluster.list(location, &view, &mut unreachable, &mut Stats::default()).await {
            Ok(Listed::Files { files, .. }) => files,
            Ok(Listed::Logs(_)) => return Err(Error::invalid("COPY does not write into a table that has a log")),
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(error),
        };
        if !(unreachable.is_empty() && view.absent.is_empty() && able.len() == view.workers.len()) {
            let message = "a node is away, and may hold files here. Start its worker, or run `pagescan forget`";
            return Err(Error::new(ErrorKind::WorkerLost, message));
        }
        // Copies with one stamp are one file, on a shared drive.
        let is_one_file = files.iter().all(|file| file.replicas.iter().all(|own| own.stamp == file.version.stamp));
        able.retain(|&at| files.iter().all(|file| file.replicas.iter().any(|own| own.worker == at)));
        if !files.is_empty() && (able.is_empty() || !is_one_file) {
            let message = "the drives of several workers have files here, and COPY writes to one; remove them first";
            return Err(Error::invalid(message));
        }
    }
    let named = able.into_iter().map(|at| (at, rendezvous::name(at, view.workers[at].id())));
    let chosen = rendezvous::owner(location.trim_end_matches('/'), 0, named);
    chosen.map(|at| view.workers[at].clone()).ok_or_else(|| Error::new(ErrorKind::WorkerLost, "no worker is running"))
}

/// Otherwise a worker that restarted before its next listing would be thought to have lost the replaced files.
pub async fn note_change(cluster: &Cluster, target: &WriteTarget) {
    let Some(registry) = cluster.registry().filter(|_| !is_url(&target.location)) else { return };
    let locations = registry.read(|state| state.locations()).unwrap_or_default();
    for location in locations.iter().filter(|location| may_lie_under(&target.location, location)) {
        if let Err(error) = cluster.record(location).await {
            tracing::warn!("the list of files at {location} is not current: {error}");
        }
    }
}
