//! Chooses the worker that stores a result.

use std::sync::Arc;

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
    let mut able = Vec::from_iter((0..view.workers.len()).filter(|&at| !view.workers[at].is_lost()));
    // Each of a cluster's workers sees only its own folder, and the table would be what they all have.
    if cluster.registry().is_some() && !is_url(location) {
        let files = match cluster.list(location, &view, &mut unreachable, &mut Stats::default()).await {
            Ok(Listed::Files { files, .. }) => files,
            Ok(Listed::Logs(_)) => return Err(Error::invalid("COPY does not write into a table that has a log")),
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(error),
        };
        if !(unreachable.is_empty() && view.absent.is_empty()) {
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
    able.retain(|at| !unreachable.contains_key(at));
    let named = able.into_iter().map(|at| (at, rendezvous::name(at, view.workers[at].id())));
    let chosen = rendezvous::owner(location.trim_end_matches('/'), 0, named);
    chosen.map(|at| view.workers[at].clone()).ok_or_else(|| Error::new(ErrorKind::WorkerLost, "no worker is running"))
}
