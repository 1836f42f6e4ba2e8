//! The engine's `RuntimeEnv`: memory within limits, and no access to files.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};

use super::errors::from_engine;
use crate::settings::Settings;

/// Planning takes of the engine's memory only when all statements together need more than this.
const PLANNING_BYTES: usize = 512 << 20;

/// One process's, for all its queries.
#[derive(Clone)]
pub struct Runtime {
    pub shared: Arc<RuntimeEnv>,
    pub(crate) planning: Arc<dyn MemoryPool>,

    query_memory: usize,
}

impl Runtime {
    /// It has no `file://` store and does not spill, so that no plan can read or write a file on its own.
    pub fn new(settings: &Settings) -> pagescan_error::Result<Self> {
        let shared = RuntimeEnvBuilder::new()
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled))
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(settings.engine_memory)))
            .build_arc()
            .map_err(from_engine)?;
        shared.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref()).map_err(from_engine)?;

        Ok(Self {
            shared,
            planning: Arc::new(GreedyMemoryPool::new(PLANNING_BYTES)),
            query_memory: settings.query_memory.min(settings.engine_memory),
        })
    }

    pub fn for_query(&self) -> Arc<RuntimeEnv> {
        let pool = QueryPool { own: GreedyMemoryPool::new(self.query_memory), all: self.shared.memory_pool.clone() };
        Arc::new(RuntimeEnv { memory_pool: Arc::new(pool), ..RuntimeEnv::clone(&self.shared) })
    }
}

#[derive(Debug)]
struct QueryPool {
    own: GreedyMemoryPool,
    all: Arc<dyn MemoryPool>,
}

impl fmt::Display for QueryPool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} within {}", self.own, self.all)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        "query"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.grow(reservation, bytes);
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.shrink(reservation, bytes);
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.own.try_grow(reservation, bytes)?;
        self.all.try_grow(reservation, bytes).inspect_err(|_| self.own.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.own.memory_limit()
    }
}
