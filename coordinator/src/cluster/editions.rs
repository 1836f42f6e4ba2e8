//! Asks the workers only whether their listings are still the same, which costs nothing for each file.

use std::sync::Arc;

use futures::future::join_all;
use pagescan_protocol::api::{Listing, MANY_FILES};
use pagescan_protocol::stats::Stats;

use super::Cluster;
use super::members::{ClusterView, Workers};

/// What a location's list of files was made from, in a cluster with nothing amiss.
#[derive(Debug, Clone)]
pub struct Editions {
    workers: Workers,
    /// Of each one's listing.
    editions: Arc<[u64]>,
    /// The registry's, before the listings began. At any other, they would have to be set against its lists again.
    revision: i64,
}

impl Editions {
    pub(super) fn of(listings: &[(usize, Listing)], view: &ClusterView, revision: Option<i64>) -> Option<Self> {
        let files: usize = listings.iter().map(|(_, listing)| listing.files.len()).sum();
        if files < MANY_FILES || listings.len() < view.workers.len() || !view.absent.is_empty() {
            return None;
        }
        let editions = listings.iter().map(|(_, listing)| listing.edition).collect::<Option<_>>()?;
        Some(Self { workers: view.workers.clone(), editions, revision: revision? })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.editions)
    }
}

impl Cluster {
    pub(super) fn settled_revision(&self) -> Option<i64> {
        self.registry().map_or(Some(0), |registry| registry.settled_revision())
    }

    /// Whether listing the location again would give the same files. After any failure, only that listing can tell.
    pub async fn confirms(&self, location: &str, known: &Editions, view: &ClusterView, stats: &mut Stats) -> bool {
        let Editions { workers, editions, revision } = known;
        let is_as_it_was = Arc::ptr_eq(workers, &view.workers)
            && view.absent.is_empty()
            && !workers.iter().any(|member| member.is_lost())
            && self.settled_revision() == Some(*revision);
        if !is_as_it_was {
            return false;
        }
        let ask = |at: usize| async move {
            let answer = workers[at].api.confirm(location, editions[at]).await;
            answer.inspect_err(|error| workers[at].note(error)).ok().flatten()
        };
        let answers = join_all((0..workers.len()).map(ask)).await;
        let Some(answers) = answers.into_iter().collect::<Option<Vec<_>>>() else { return false };
        for (member, answer) in workers.iter().zip(answers) {
            member.cached.replace(answer.cached);
            stats.add(&answer.stats);
        }
        true
    }
}
