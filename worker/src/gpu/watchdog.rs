//! Notices when a GPU has failed for good, and lets go of those who wait for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use pagescan_kernels::WaitClock;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Error, Result};

const FAILED: &str = "the GPU has failed";

pub struct Health {
    lost: watch::Sender<bool>,
    lanes: Mutex<Vec<WaitClock>>,
}

impl Health {
    /// A GPU that keeps a lane waiting for longer than `patience` has hung.
    pub fn watched(patience: Duration) -> Result<Arc<Self>> {
        let health = Arc::new(Self { lost: watch::Sender::new(false), lanes: Mutex::default() });
        let watched = Arc::downgrade(&health);
        let watchdog = move || {
            while let Some(health) = watched.upgrade() {
                if health.lanes.lock().iter().any(|clock| clock.waited() > patience) {
                    return health.lose(format_args!("it has not answered for {patience:?}"));
                }
                drop(health);
                std::thread::sleep(patience / 8);
            }
        };
        std::thread::Builder::new().name("gpu-watchdog".to_owned()).spawn(watchdog).map_err(Error::internal)?;
        Ok(health)
    }

    pub fn watch(&self, lane: WaitClock) {
        self.lanes.lock().push(lane);
    }

    pub fn lose(&self, cause: impl std::fmt::Display) {
        if !self.lost.send_replace(true) {
            tracing::error!("{FAILED}, and is not used again until the worker restarts: {cause}");
        }
    }

    /// The error is the reason for using the CPU.
    pub fn check(&self) -> Result<(), &'static str> {
        if *self.lost.borrow() { Err(FAILED) } else { Ok(()) }
    }

    /// The outcome of work on the GPU, unless the GPU is lost before the work has succeeded.
    pub fn unless_lost<T, Work: Future<Output = Result<T>>>(
        &self,
        work: Work,
    ) -> impl Future<Output = Result<Result<T>, &'static str>> + use<T, Work> {
        let mut lost = self.lost.subscribe();
        async move {
            let outcome = match select(pin!(work), pin!(lost.wait_for(|lost| *lost))).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => return Err(FAILED),
            };
            if outcome.is_err() && *lost.borrow() { Err(FAILED) } else { Ok(outcome) }
        }
    }
}
