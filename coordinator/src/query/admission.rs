//! Lets a bounded number of queries run, and a bounded number wait their turn. Some places are kept for small queries.

use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::runtime::engine_threads::Size;

/// Large queries leave one place in this many.
const PLACES_FOR_EACH_KEPT: usize = 8;

#[derive(Clone)]
pub struct Admission {
    running: Arc<Semaphore>,
    /// The large ones that run, or are next to.
    large: Arc<Semaphore>,
    /// Those that run, and those that wait.
    present: Arc<Semaphore>,
    /// The large ones of those.
    large_present: Arc<Semaphore>,
    limits: (usize, usize),
}

/// A query runs for as long as it holds this.
pub type Permit = ([OwnedSemaphorePermit; 2], Option<[OwnedSemaphorePermit; 2]>);

impl Admission {
    pub fn new(running: usize, queued: usize) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        let large = running - running / PLACES_FOR_EACH_KEPT;
        Self {
            running: permits(running),
            large: permits(large),
            present: permits(running + queued),
            large_present: permits(large + queued),
            limits: (running, queued),
        }
    }

    pub fn has_room(&self, size: Size) -> bool {
        self.running.available_permits() > 0 && (size == Size::Small || self.large.available_permits() > 0)
    }

    /// Refuses at once if the queue is full. Among queries of one size, permits come in order of arrival.
    pub async fn enter(&self) -> Result<Permit> {
        self.enter_as(Size::Small).await
    }

    pub async fn enter_as(&self, size: Size) -> Result<Permit> {
        let (running, queued) = self.limits;
        let full = |_| {
            let message = format!("{running} queries are running and {queued} are waiting, which are the limits");
            Error::new(ErrorKind::Overloaded, message).noting("try again later, or raise --max-queries or --max-queued")
        };
        let place = self.present.clone().try_acquire_owned().map_err(full)?;
        let large = match size {
            Size::Small => None,
            Size::Large => Some([
                self.large_present.clone().try_acquire_owned().map_err(full)?,
                self.large.clone().acquire_owned().await.map_err(Error::internal)?,
            ]),
        };
        Ok(([place, self.running.clone().acquire_owned().await.map_err(Error::internal)?], large))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_small_query_passes_the_large_ones_that_wait() {
        let admission = Admission::new(8, 1);
        let enter = |size| admission.enter_as(size).now_or_never().map(Result::unwrap);
        let mut large = Vec::from_iter((0..7).map(|_| enter(Size::Large).unwrap()));
        let mut waiting = Box::pin(admission.enter_as(Size::Large));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(admission.enter_as(Size::Large).now_or_never().unwrap().is_err());
        let small = enter(Size::Small);
        assert!(small.is_some() && !admission.has_room(Size::Small));
        large.pop();
        assert!(waiting.now_or_never().unwrap().is_ok());
    }
}
