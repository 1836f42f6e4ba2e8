//! Lets a bounded number of queries run, and a bounded number wait their turn.

use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Admission {
    running: Arc<Semaphore>,
    /// Those that run, and those that wait.
    present: Arc<Semaphore>,
    limits: (usize, usize),
}

/// A query runs for as long as it holds this.
pub type Permit = [OwnedSemaphorePermit; 2];

impl Admission {
    pub fn new(running: usize, queued: usize) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self { running: permits(running), present: permits(running + queued), limits: (running, queued) }
    }

    pub fn has_room(&self) -> bool {
        self.running.available_permits() > 0
    }

    /// Refuses at once if the queue is full. Permits come in order of arrival.
    pub async fn enter(&self) -> Result<Permit> {
        let (running, queued) = self.limits;
        let full = |_| {
            let message = format!("{running} queries are running and {queued} are waiting, which are the limits");
            Error::new(ErrorKind::Overloaded, message).noting("try again later, or raise --max-queries or --max-queued")
        };
        let place = self.present.clone().try_acquire_owned().map_err(full)?;
        Ok([place, self.running.clone().acquire_owned().await.map_err(Error::internal)?])
    }
}
