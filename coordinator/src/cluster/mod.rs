//! The workers, and the metadata that they have reported.

mod copies;
mod listing;
mod members;
mod metadata;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use pagescan_cluster::registry::Registry;
use pagescan_error::Result;
use pagescan_format::cache::Cache;
use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::ChunkIndex;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::FileVersion;

pub use self::listing::{Away, ListedFile, Replica, report_damage};
pub use self::members::{Holders, Member, Roster, View};
use crate::settings::Settings;
use crate::table::Snapshot;

/// A query waits no longer than this for a call to etcd.
const ETCD_PATIENCE: Duration = Duration::from_secs(1);

/// A file, its sidecar's stamp, a chunk, and whether bounds were asked for.
type IndexKey = (FileVersion, Option<u64>, ChunkId, bool);

pub struct Cluster {
    roster: Roster,
    pub settings: Settings,
    indexes: Cache<IndexKey, Option<Arc<ChunkIndex>>>,
    /// By location. They hold the footers.
    snapshots: Cache<String, Arc<Snapshot>>,
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").finish_non_exhaustive()
    }
}

impl Cluster {
    pub fn new(roster: Roster, settings: Settings) -> Arc<Self> {
        let quarter = settings.metadata_cache / 4;
        let cluster = Self { roster, settings, indexes: Cache::new(quarter), snapshots: Cache::new(3 * quarter) };
        let cluster = Arc::new(cluster);
        if let Some(registry) = cluster.registry() {
            tokio::spawn(follow(Arc::downgrade(&cluster), registry.changes()));
        }
        cluster
    }

    pub fn registry(&self) -> Option<&Registry> {
        self.roster.registry.as_deref()
    }

    /// The workers now or, while etcd is away, as they were last seen.
    pub async fn view(&self) -> Result<View> {
        if let Some(registry) = self.registry() {
            _ = tokio::time::timeout(ETCD_PATIENCE, registry.catch_up()).await;
        }
        self.roster.view(&self.settings.dialer)
    }

    /// The files at a location as they are now.
    pub async fn snapshot(
        &self,
        location: &str,
        view: &View,
        away: &mut Away,
        stats: &mut Stats,
    ) -> Result<Arc<Snapshot>> {
        let (started, key) = (Instant::now(), location.to_owned());
        let (prefix, files) = self.list(location, view, away, stats).await?;
        let earlier = self.snapshots.get(&key);
        let unchanged = earlier.clone().filter(|earlier| {
            Arc::ptr_eq(&earlier.holders, &view.holders) && earlier.files.iter().map(|file| &file.listed).eq(&files)
        });
        stats.listing_microseconds += started.elapsed().as_micros() as u64;
        if let Some(unchanged) = unchanged {
            return Ok(unchanged);
        }
        let earlier = earlier.as_ref().map_or(&[][..], |earlier| &earlier.files);
        let footers = self.footers(&view.holders, &files, earlier, stats).await?;
        let snapshot = Arc::new(Snapshot::new(view.holders.clone(), prefix, files.into_iter().zip(footers))?);
        self.snapshots.insert(key, snapshot.clone(), snapshot.memory_bytes());
        Ok(snapshot)
    }

    /// Stores what each running worker has under a table's location.
    pub async fn record(&self, location: &str) -> Result<()> {
        let view = self.roster.view(&self.settings.dialer)?;
        self.listings(location, &view.holders, &mut Away::new(), &mut Stats::default()).await.map(drop)
    }
}

/// Notices at once when a worker's lease ends, and saves file lists when etcd is back.
async fn follow(cluster: Weak<Cluster>, mut changes: pagescan_cluster::registry::Changes) {
    while let Some(cluster) = cluster.upgrade() {
        let Some(registry) = cluster.registry() else { return };
        _ = cluster.roster.view(&cluster.settings.dialer);
        if let Err(error) = registry.save_lists().await {
            tracing::warn!("file lists are in memory only: {error}");
        }
        drop(cluster);
        if changes.changed().await.is_err() {
            return;
        }
    }
}
