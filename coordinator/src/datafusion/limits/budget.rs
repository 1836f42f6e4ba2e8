//! What the planning of one statement may take. A longer statement, or one over larger tables, may take more.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use pagescan_error::{Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;

use super::MAX_CHAINED;
use crate::runtime::Runtime;
use crate::runtime::errors::from_engine;

const BASE_MILLISECONDS: u64 = 10_000;
const MAX_MILLISECONDS: u64 = 600_000;
/// The parts of a plan's expressions.
const BASE_PARTS: usize = 200_000;

tokio::task_local! {
    static CURRENT: Arc<Budget>;
}

pub struct Budget {
    pub stop: CancellationToken,
    milliseconds: AtomicU64,
    parts: AtomicUsize,
    /// The processor clock of the thread that plans, and its reading at the start.
    clock: OnceLock<(libc::clockid_t, Duration)>,
    /// Of the memory that is set aside for planning, and of the query's own.
    memory: [MemoryReservation; 2],
}

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`, and leaves it alone if the clock's thread has ended.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Budget {
    pub fn new(runtime: &Runtime) -> Self {
        let pools = [runtime.planning.clone(), runtime.for_query().memory_pool.clone()];
        Self {
            stop: CancellationToken::new(),
            milliseconds: BASE_MILLISECONDS.into(),
            parts: BASE_PARTS.into(),
            clock: OnceLock::new(),
            memory: pools.map(|pool| MemoryConsumer::new("planning").register(&pool)),
        }
    }

    /// `work` must stay on the thread that first polls this.
    pub async fn spend<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut clock = 0;
        // SAFETY: it writes only `clock`, and the thread is this one.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        self.clock.get_or_init(|| (clock, read(clock)));
        CURRENT.scope(self, work).await
    }

    /// Ends when the time is spent. Waits for workers, or for a core, do not count.
    pub async fn out_of_time(&self) -> Error {
        loop {
            let allowed = Duration::from_millis(self.milliseconds.load(Relaxed).min(MAX_MILLISECONDS));
            let spent = self.clock.get().map_or(Duration::ZERO, |&(clock, start)| read(clock).saturating_sub(start));
            if spent >= allowed {
                return Error::invalid(format!(
                    "planning took over {} s, the limit for a statement of this size; simplify it, or split it",
                    allowed.as_secs()
                ));
            }
            tokio::time::sleep((allowed - spent).max(Duration::from_millis(50))).await;
        }
    }
}

fn allow(milliseconds: usize, parts: usize) {
    _ = CURRENT.try_with(|budget| {
        budget.milliseconds.fetch_add(milliseconds as u64, Relaxed);
        budget.parts.fetch_add(parts, Relaxed);
    });
}

/// For a statement's text and values.
pub fn allow_for_source(bytes: usize) {
    allow(bytes / 16, 2 * bytes);
}

/// The engine's time for a chain of operators grows with its square, and is far longer without optimization.
pub fn allow_for_chain(operators: usize) {
    let longest = if cfg!(debug_assertions) { 120_000 } else { 15_000 };
    allow(longest * operators.pow(2) / MAX_CHAINED.pow(2), 0);
}

pub fn allow_for_table(files: usize, columns: usize) {
    allow(10 * (files + columns), 20 * columns);
}

pub fn max_parts() -> usize {
    CURRENT.try_with(|budget| budget.parts.load(Relaxed)).unwrap_or(BASE_PARTS)
}

pub fn is_planning() -> bool {
    CURRENT.try_with(|_| ()).is_ok()
}

/// Counts memory until the planning ends.
pub fn take_memory(bytes: usize) -> Result<(), DataFusionError> {
    let take = |budget: &Arc<Budget>| budget.memory[0].try_grow(bytes).or_else(|_| budget.memory[1].try_grow(bytes));
    CURRENT.try_with(take).unwrap_or(Ok(()))
}

/// For a value that is computed while planning. The plan holds it, and is copied and printed several times.
pub fn take_constant(bytes: usize) -> Result<(), DataFusionError> {
    take_memory(bytes.saturating_mul(8)).map(|()| allow(0, bytes / 32))
}

/// Leaves the planning if nobody waits for it any more.
pub fn checkpoint() {
    if CURRENT.try_with(|budget| budget.stop.is_cancelled()).unwrap_or_default() {
        std::panic::resume_unwind(Box::new(Error::new(ErrorKind::Cancelled, "the planning was stopped")));
    }
}

/// Fails the statement from a place where the engine takes no error, or would ignore one and go on.
pub fn give_up(error: DataFusionError) -> ! {
    std::panic::resume_unwind(Box::new(from_engine(error)))
}
