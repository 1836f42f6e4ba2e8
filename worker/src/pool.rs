//! Threads for blocking work, which async code awaits.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::channel::oneshot;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

pub struct Pool(ThreadPool);

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Pool {
    pub fn new(name: &'static str, threads: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(move |at| format!("{name}-{at}"));
        builder.build().map(Self).map_err(Error::internal)
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Queues `job` at once. It is skipped if the future is dropped before a thread is free.
    pub fn run<T: Send + 'static, Job: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        job: Job,
    ) -> impl Future<Output = Result<T>> + use<T, Job> {
        let (sender, receiver) = oneshot::channel();
        self.0.spawn(move || {
            if !sender.is_canceled() {
                _ = sender.send(without_panic(job).unwrap_or_else(|message| Err(Error::internal(message))));
            }
        });
        async { receiver.await.map_err(Error::internal)? }
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will become an error, so that a panic hook can keep quiet about it.
pub fn panic_is_caught() -> bool {
    CATCHING.get()
}

/// Runs `job`, or gives the message of its panic.
pub fn without_panic<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(job));
    CATCHING.set(outer);
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().map_or("a panic", |message| message).to_owned(),
    })
}
