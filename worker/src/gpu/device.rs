//! A worker's GPU: its lanes, and the threads that drive them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pagescan_error::id_choices;
use pagescan_kernels::{Device, GpuInfo, Lane, LaneMemory, gpus, nvrtc};
use pagescan_protocol::query_id::QueryId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::cache::Cache;
use super::fragment::Heap;
use super::watchdog::Watchdog;
use crate::runtime::pool::{Pool, cores};
use crate::runtime::timeline;
use crate::{Error, ErrorKind, Result, Settings};

/// This many threads that read from the page cache fill the bus. Any more would only make tasks finish reading
/// together, and leave the bus idle while they all decode.
const MAX_READERS: usize = 12;
/// The other lanes wait for their kernels meanwhile. A GPU has no more hardware queues than this.
const MAX_LANES: usize = 32;
const MIN_LANE_BYTES: u64 = 128 << 20;
const MAX_DEFAULT_BYTES: u64 = 16 << 30;
const MIN_PIECE_BYTES: u64 = 1 << 20;
/// A batch takes milliseconds, and a page of a gigabyte some seconds.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// What starting a GPU opens.
enum Source {
    Driver(GpuInfo),
    Given(Arc<Device>),
}

pub struct Gpu {
    source: Source,
    device: OnceLock<Result<Arc<Device>>>,
    memory: LaneMemory,
    idle: Mutex<Vec<Lane>>,
    read_permits: Semaphore,
    /// A thread for each lane.
    pub(crate) pool: Pool,
    pub(crate) watchdog: Arc<Watchdog>,
    pub(crate) cache: Option<Arc<Cache>>,
    /// One thread, with a lane of its own. Each fragment can keep the whole GPU busy, so they take turns.
    pub(crate) fragments: Pool,
    /// Of the fragment that started last.
    pub(crate) fragment_query: Mutex<Option<QueryId>>,
    fragment_lane: Mutex<Vec<Lane>>,
    pub(crate) heap: Arc<Heap>,
    /// The stored bytes that its cache has missed only because it had yet to start.
    pub(crate) missed_bytes: AtomicU64,
}

/// One task's exclusive use of a lane.
pub struct LanePermit<'a> {
    pub lane: &'a mut Lane,
    /// They limit how many lanes make large reads at once.
    pub read_permits: &'a Semaphore,
}

fn device_error(error: pagescan_kernels::Error) -> Error {
    Error::new(ErrorKind::Device, error)
}

impl Gpu {
    /// Finds the settings' GPU, which this many workers share. Nothing is started or allocated yet.
    pub fn find(settings: &Settings, sharers: usize) -> Result<Self> {
        let all = gpus().map_err(device_error)?;
        let Some(info) = all.get(settings.gpu).cloned() else {
            return Err(Error::new(ErrorKind::Device, format!("no GPU {}; {}", settings.gpu, id_choices(all.len()))));
        };
        nvrtc::version().map_err(device_error)?;
        let default = (info.memory_bytes as u64 / 4).min(MAX_DEFAULT_BYTES) / sharers as u64;
        let bytes = settings.gpu_memory.unwrap_or(default);
        let lanes = (4 * cores()).min(MAX_LANES).min((bytes / MIN_LANE_BYTES) as usize).max(1);
        let memory = LaneMemory {
            device_bytes: bytes as usize / lanes,
            piece_bytes: settings.max_read.max(MIN_PIECE_BYTES) as usize,
            separate_allocations: false,
        };
        let for_operators = settings.gpu_memory.unwrap_or(info.memory_bytes as u64 / 5 * 3 / sharers as u64);
        let gpu = Self::new(Source::Driver(info), lanes, memory, HANG_TIMEOUT)?;
        Ok(gpu.with_cache(settings.gpu_cache).with_operator_memory(for_operators))
    }

    /// On a device that is already open, though like any other it counts as started only once it is used.
    /// `memory.piece_bytes` is at least the settings' `max_read`. A device that does not answer for `timeout` has hung.
    pub fn on(device: Arc<Device>, lanes: usize, memory: LaneMemory, timeout: Duration) -> Result<Self> {
        Self::new(Source::Given(device), lanes, memory, timeout)
    }

    fn new(source: Source, lanes: usize, memory: LaneMemory, timeout: Duration) -> Result<Self> {
        Ok(Self {
            source,
            cache: None,
            missed_bytes: AtomicU64::new(0),
            device: OnceLock::new(),
            memory,
            idle: Mutex::default(),
            read_permits: Semaphore::new(cores().min(MAX_READERS)),
            pool: Pool::new("gpu", lanes)?,
            watchdog: Watchdog::start(timeout)?,
            fragments: Pool::new("fragment", 1)?,
            fragment_query: Mutex::default(),
            fragment_lane: Mutex::default(),
            heap: Heap::new(lanes * memory.device_bytes, memory.separate_allocations),
        })
    }

    /// With this many bytes for the tables of joins, groups and sorts. Otherwise they get as many as the lanes.
    pub fn with_operator_memory(mut self, limit: u64) -> Self {
        self.heap = Heap::new(limit as usize, self.memory.separate_allocations);
        self
    }

    /// With a cache of up to this many bytes, as in [`Settings::gpu_cache`].
    pub fn with_cache(mut self, limit: Option<u64>) -> Self {
        self.cache = (limit != Some(0))
            .then(|| Cache::new(limit.unwrap_or(u64::MAX) as usize, self.memory.separate_allocations));
        self
    }

    pub(crate) fn name(&self) -> &str {
        match &self.source {
            Source::Driver(info) => &info.name,
            Source::Given(_) => "unnamed",
        }
    }

    pub(crate) fn is_started(&self) -> bool {
        self.device.get().is_some()
    }

    pub(crate) fn lane_bytes(&self) -> u64 {
        self.memory.device_bytes as u64
    }

    /// The first call creates the context and compiles the common kernels.
    pub(crate) fn device(&self) -> Result<&Arc<Device>> {
        let open = || {
            let device = match &self.source {
                Source::Driver(info) => Device::open(info).map_err(device_error)?,
                Source::Given(device) => device.clone(),
            };
            device.take_back_from(Arc::<Heap>::downgrade(&self.heap));
            if let Some(cache) = &self.cache {
                device.take_back_from(Arc::<Cache>::downgrade(cache));
            }
            Ok(device)
        };
        self.device.get_or_init(open).as_ref().map_err(Error::clone)
    }

    fn new_lane(&self) -> Result<Lane> {
        let device = self.device()?;
        let lane = Lane::new(device.clone(), self.memory).map_err(|error| {
            if !device.is_sound() {
                self.watchdog.mark_lost(&error);
            }
            Error::new(ErrorKind::Device, format!("the GPU memory pool cannot be made ({error}); lower --gpu-memory"))
        })?;
        self.watchdog.watch(lane.wait_clock());
        Ok(lane)
    }

    /// Compiles every fixed kernel and allocates every lane now, rather than during the first queries.
    pub(crate) fn warm_up(&self) -> Result<()> {
        self.device()?
            .compile_rare_kernels()
            .inspect_err(|error| self.watchdog.mark_lost(error))
            .map_err(device_error)?;
        let mut idle = self.idle.lock();
        while idle.len() < self.pool.threads() {
            idle.push(self.new_lane()?);
        }
        Ok(())
    }

    /// Call it from the pool's threads, whose number is what limits the lanes.
    /// The outer error means that no lane could be had.
    pub(crate) fn with_lane<T>(&self, work: impl FnOnce(&mut LanePermit<'_>) -> Result<T>) -> Result<Result<T>> {
        self.with_lane_of(&self.idle, work)
    }

    /// The same from the thread for fragments.
    pub(crate) fn with_fragment_lane<T>(
        &self,
        work: impl FnOnce(&mut LanePermit<'_>) -> Result<T>,
    ) -> Result<Result<T>> {
        self.with_lane_of(&self.fragment_lane, work)
    }

    fn with_lane_of<T>(
        &self,
        idle: &Mutex<Vec<Lane>>,
        work: impl FnOnce(&mut LanePermit<'_>) -> Result<T>,
    ) -> Result<Result<T>> {
        let last = idle.lock().pop();
        let mut lane = last.map_or_else(|| self.new_lane(), Ok)?;
        let timed = || {
            if timeline::is_on() {
                lane.start_timing().map_err(device_error)?;
            }
            let result = work(&mut LanePermit { lane: &mut lane, read_permits: &self.read_permits });
            for timing in lane.stop_timing().map_err(device_error)? {
                timeline::record(true, timing.name, timing.start, timing.end);
            }
            result
        };
        let result = timed();
        if let Err(error) = &result
            && error.kind() == ErrorKind::Device
            && !lane.device().is_sound()
        {
            self.watchdog.mark_lost(error);
        }
        idle.lock().push(lane);
        Ok(result)
    }
}

impl Drop for Gpu {
    /// Freeing anything would wait for a GPU that has hung.
    fn drop(&mut self) {
        if self.watchdog.check().is_err() {
            std::mem::forget((std::mem::take(self.idle.get_mut()), self.device.take(), self.cache.take()));
            std::mem::forget((std::mem::take(self.fragment_lane.get_mut()), self.heap.clone()));
        }
    }
}
