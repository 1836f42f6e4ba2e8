//! What a GPU keeps between queries, and giving that back where the process has other uses for the memory.

use std::sync::Arc;
use std::time::Duration;

use super::heap::Heap;
use super::lanes::Lanes;
use super::results::ResultMemory;
use super::watchdog::Watchdog;
use crate::{Error, Result};

/// Queries that follow each other more closely find their memory still there.
const REST: Duration = Duration::from_secs(2);

pub struct WorkingMemory {
    pub lanes: Lanes,
    pub fragment_lane: Lanes,
    pub operators: Arc<Heap>,
    pub results: Arc<ResultMemory>,
}

impl WorkingMemory {
    /// All that no query is using.
    pub fn free(&self) {
        self.lanes.free_pools();
        self.fragment_lane.free_pools();
        self.operators.trim_to(0);
        self.results.free_returned();
    }

    /// From now on, a thread frees it whenever the GPU has had no work for a while.
    pub fn free_at_rest(self: &Arc<Self>, watchdog: Arc<Watchdog>) -> Result<()> {
        let watched = Arc::downgrade(self);
        let keep_watch = move || {
            while let Some(memory) = watched.upgrade().filter(|_| watchdog.check().is_ok()) {
                if memory.lanes.has_rested(REST) && memory.fragment_lane.has_rested(REST) {
                    memory.free();
                }
                drop(memory);
                std::thread::sleep(REST / 4);
            }
        };
        std::thread::Builder::new().name("gpu-rest".to_owned()).spawn(keep_watch).map(drop).map_err(Error::internal)
    }
}
