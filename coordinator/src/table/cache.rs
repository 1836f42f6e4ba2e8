//! The last snapshot of each location. Every statement lists its files anew, so a snapshot is reused only while they are
//! unchanged, and otherwise lends its footers to the next.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use pagescan_error::Result;
use pagescan_format::cache::Cache;
use pagescan_format::footer::Footer;
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::FileVersion;

use super::file::TableFile;
use super::snapshot::Snapshot;
use crate::cluster::{Cluster, ClusterView, Unreachable};

pub struct SnapshotCache {
    pub cluster: Arc<Cluster>,
    by_location: Cache<String, Arc<Snapshot>>,
}

impl fmt::Debug for SnapshotCache {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SnapshotCache").finish_non_exhaustive()
    }
}

impl SnapshotCache {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        // The cluster's page indexes get the rest.
        let by_location = Cache::new(cluster.settings.metadata_cache / 4 * 3);
        Arc::new(Self { cluster, by_location })
    }

    /// The files at a location as they are now.
    pub async fn current(
        &self,
        location: &str,
        view: &ClusterView,
        unreachable: &mut Unreachable,
        stats: &mut Stats,
    ) -> Result<Arc<Snapshot>> {
        tracing::trace!(target: MOMENTS, "a table is named");
        let (started, key) = (Instant::now(), location.to_owned());
        let (prefix, files) = self.cluster.list(location, view, unreachable, stats).await?;
        let earlier = self.by_location.get(&key);
        let unchanged = earlier.clone().filter(|earlier| {
            Arc::ptr_eq(&earlier.workers, &view.workers) && earlier.files.iter().map(|file| &file.listed).eq(&files)
        });
        stats.listing_microseconds += started.elapsed().as_micros() as u64;
        tracing::trace!(target: MOMENTS, "its files are checked");
        if let Some(unchanged) = unchanged {
            return Ok(unchanged);
        }
        let earlier = earlier.as_ref().map_or(&[][..], |earlier| &earlier.files);
        let known = files.iter().map(|file| same_footer(earlier, &file.version)).collect();
        let footers = self.cluster.footers(&view.workers, &files, known, stats).await?;
        let snapshot = Arc::new(Snapshot::new(view.workers.clone(), prefix, files.into_iter().zip(footers))?);
        self.by_location.insert(key, snapshot.clone(), snapshot.memory_bytes());
        Ok(snapshot)
    }
}

fn same_footer(earlier: &[TableFile], version: &FileVersion) -> Option<Arc<Footer>> {
    let at = earlier.binary_search_by(|other| other.listed.version.path.cmp(&version.path)).ok()?;
    let was = &earlier[at].listed.version;
    ((was.size, was.footer_hash) == (version.size, version.footer_hash)).then(|| earlier[at].footer.clone())
}
