//! How a coordinator plans, and the engine's limits in any process.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pagescan_cluster::dial::Dialer;
use pagescan_cluster::tables_file::TablesFile;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

#[derive(Debug, Clone)]
pub struct Settings {
    /// Bytes of memory for footers and page indexes.
    pub metadata_cache: usize,
    /// Off, every page of a scan's filter is read. Answers do not depend on it.
    pub pruning: bool,
    /// The user's promise that no float column holds NaN, which lets one-sided ranges prune.
    pub assume_no_nan: bool,
    /// Off, the first failure of a worker or a copy fails the query.
    pub retries: bool,
    /// How long after a worker has left a cluster the statements that need it wait for its return.
    pub restart_wait: Duration,
    /// Where tables and views are kept without etcd, if anywhere.
    pub tables_file: Option<Arc<TablesFile>>,
    /// Whether a name without single quotes may be a path. In a cluster it never is.
    pub bare_paths: bool,
    pub max_queries: usize,
    pub max_queued: usize,
    pub query_timeout: Option<Duration>,
    /// How long a client has to begin fetching each part of a result from the workers.
    pub ticket_lifetime: Duration,
    /// Bytes for joins, sorts, groups, windows, built values and tables in this process, for all queries and for one.
    pub engine_memory: usize,
    pub query_memory: usize,
    /// Where joins, sorts and groups go beyond that, within this many bytes. With 0 they fail instead.
    pub spill_dir: PathBuf,
    pub spill_limit: u64,
    pub dialer: Dialer,
}

impl Default for Settings {
    fn default() -> Self {
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
        let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        let engine_memory = memory as usize / 4 * 3;
        Self {
            metadata_cache: 1 << 30,
            pruning: true,
            assume_no_nan: false,
            retries: true,
            restart_wait: Duration::ZERO,
            tables_file: None,
            bare_paths: true,
            max_queries: 64,
            max_queued: 256,
            query_timeout: None,
            ticket_lifetime: Duration::from_secs(600),
            engine_memory,
            query_memory: engine_memory,
            // /tmp is often memory.
            spill_dir: std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from),
            spill_limit: 100 << 30,
            dialer: Dialer::default(),
        }
    }
}
