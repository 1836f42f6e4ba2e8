//! Threads for blocking work, which async code awaits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use pagescan_protocol::api::Costed;
use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result, Stats};

/// How long work of low priority lets other work go first.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// By when each is due, and then in order of arrival.
type Waiting = BTreeMap<(Instant, u64), Box<dyn FnOnce() + Send>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// For lookups and metadata, which someone is waiting for.
    High,
    /// For large scans and indexing.
    Low,
}

pub struct Pool {
    threads: ThreadPool,
    waiting: Arc<Mutex<Waiting>>,
    arrivals: AtomicU64,
}

pub fn cores() -> usize {
    // Asking reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

impl Pool {
    pub fn new(name: &'static str, threads: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(move |at| format!("{name}-{at}"));
        Ok(Self { threads: builder.build().map_err(Error::internal)?, waiting: Arc::default(), arrivals: 0.into() })
    }

    pub fn threads(&self) -> usize {
        self.threads.current_num_threads()
    }

    /// Queues `work` at once, at high priority. It is skipped if the future is dropped before a thread is free.
    pub fn run<T: Send + 'static, Work: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: Work,
    ) -> impl Future<Output = Result<T>> + use<T, Work> {
        self.run_at(Priority::High, work)
    }

    /// The same, at this priority.
    pub fn run_at<T: Send + 'static, Work: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        priority: Priority,
        work: Work,
    ) -> impl Future<Output = Result<T>> + use<T, Work> {
        let ((sender, receiver), span) = (oneshot::channel(), tracing::Span::current());
        let work = move || {
            let _within = span.enter();
            if !sender.is_canceled() {
                _ = sender.send(without_panic(work).unwrap_or_else(|message| Err(Error::internal(message))));
            }
        };
        self.queue(priority, Box::new(work));
        async { receiver.await.map_err(Error::internal)? }
    }

    /// Queues `work` at low priority, for nobody to wait for.
    pub fn run_in_background(&self, work: impl FnOnce() + Send + 'static) {
        self.queue(Priority::Low, Box::new(move || _ = without_panic(work)));
    }

    fn queue(&self, priority: Priority, work: Box<dyn FnOnce() + Send>) {
        let due = Instant::now() + if priority == Priority::Low { MAX_DELAY } else { Duration::ZERO };
        self.waiting.lock().insert((due, self.arrivals.fetch_add(1, Ordering::Relaxed)), work);
        let waiting = self.waiting.clone();
        self.threads.spawn(move || {
            let first = waiting.lock().pop_first();
            first.into_iter().for_each(|(_, work)| work());
        });
    }
}

/// Runs `work` for each item on the current pool, and adds up the costs. The first item's failure wins.
pub fn in_parallel<I: Send, T: Send>(
    items: Vec<I>,
    work: impl Fn(I, &mut Stats) -> Result<T> + Sync,
) -> Result<Costed<Vec<T>>> {
    let costed = |item| {
        let mut stats = Stats::default();
        work(item, &mut stats).map(|result| (result, stats))
    };
    let (mut results, mut total) = (Vec::new(), Stats::default());
    for outcome in items.into_par_iter().map(costed).collect::<Vec<_>>() {
        let (result, stats) = outcome?;
        results.push(result);
        total.add(&stats);
    }
    Ok((results, total))
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will become an error, so that a panic hook can keep quiet about it.
pub fn panic_is_caught() -> bool {
    CATCHING.get()
}

/// Runs `work`, or gives the message of its panic.
pub fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().map_or("a panic", |message| message).to_owned(),
    })
}
