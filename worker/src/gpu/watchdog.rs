//! Notices when a GPU has failed for good, and lets go of those who wait for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use pagescan_kernels::WaitClock;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::task::CpuReason;
use crate::{Error, Result};

pub struct Watchdog {
    lost: watch::Sender<bool>,
    lanes: Mutex<Vec<WaitClock>>,
}

impl Watchdog {
    /// A GPU that keeps a lane waiting for longer than `timeout` has hung.
    pub fn start(timeout: Duration) -> Result<Arc<Self>> {
        let watchdog = Arc::new(Self { lost: watch::Sender::new(false), lanes: Mutex::default() });
        let watched = Arc::downgrade(&watchdog);
        let keep_watch = move || {
            while let Some(watchdog) = watched.upgrade() {
                if watchdog.lanes.lock().iter().any(|clock| clock.waited() > timeout) {
                    return watchdog.mark_lost(format_args!("it has not answered for {timeout:?}"));
                }
                drop(watchdog);
                std::thread::sleep(timeout / 8);
            }
        };
        std::thread::Builder::new().name("gpu-watchdog".to_owned()).spawn(keep_watch).map_err(Error::internal)?;
        Ok(watchdog)
    }

    pub fn watch(&self, lane: WaitClock) {
        self.lanes.lock().push(lane);
    }

    pub fn mark_lost(&self, cause: impl std::fmt::Display) {
        if !self.lost.send_replace(true) {
            tracing::error!("{}, and is not used again until the worker restarts: {cause}", CpuReason::GpuFailed);
        }
    }

    /// The error is the reason for using the CPU.
    pub fn check(&self) -> Result<(), CpuReason> {
        if *self.lost.borrow() { Err(CpuReason::GpuFailed) } else { Ok(()) }
    }

    /// The outcome of work on the GPU, unless the GPU is lost before the work has succeeded.
    pub fn unless_lost<T, Work: Future<Output = Result<T>>>(
        &self,
        work: Work,
    ) -> impl Future<Output = Result<Result<T>, CpuReason>> + use<T, Work> {
        let mut lost = self.lost.subscribe();
        async move {
            let outcome = match select(pin!(work), pin!(lost.wait_for(|lost| *lost))).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(_) => return Err(CpuReason::GpuFailed),
            };
            if outcome.is_err() && *lost.borrow() { Err(CpuReason::GpuFailed) } else { Ok(outcome) }
        }
    }
}
