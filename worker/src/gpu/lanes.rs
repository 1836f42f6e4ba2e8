//! A GPU's lanes between tasks. The threads that ask for them are what limits their number.

use std::time::{Duration, Instant};

use pagescan_kernels::Lane;
use parking_lot::{Condvar, Mutex};

use crate::Result;

#[derive(Default)]
pub struct Lanes {
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// Those that lack their pools come first.
    idle: Vec<Lane>,
    busy: usize,
    last_used: Option<Instant>,
}

/// The right to a lane, which it holds unless one is yet to be made. Dropping it gives both back.
pub struct Turn<'a> {
    lanes: &'a Lanes,
    pub lane: Option<Lane>,
}

impl Lanes {
    /// If no idle lane has its memory, `may_grow` is told how many are busy. Unless it agrees, this waits for one of them.
    pub fn turn(&self, may_grow: impl Fn(usize) -> bool) -> Turn<'_> {
        let mut state = self.state.lock();
        while state.idle.last().is_none_or(Lane::lacks_pool) && state.busy > 0 && !may_grow(state.busy) {
            self.returned.wait(&mut state);
        }
        state.busy += 1;
        Turn { lanes: self, lane: state.idle.pop() }
    }

    pub fn fill(&self, count: usize, new: impl Fn() -> Result<Lane>) -> Result<()> {
        let mut state = self.state.lock();
        while state.idle.len() + state.busy < count {
            state.idle.push(new()?);
        }
        Ok(())
    }

    pub fn has_rested(&self, time: Duration) -> bool {
        let state = self.state.lock();
        state.busy == 0 && state.last_used.is_none_or(|last| last.elapsed() >= time)
    }

    /// Of those that are idle.
    pub fn free_pools(&self) {
        let mut freed = Vec::from_iter(self.state.lock().idle.extract_if(.., |lane| !lane.lacks_pool()));
        // A failure will show when the lane is next used.
        freed.iter_mut().for_each(|lane| _ = lane.free_pool());
        self.state.lock().idle.splice(..0, freed);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.lanes.state.lock();
        if let Some(lane) = self.lane.take().filter(|_| !std::thread::panicking()) {
            let at = if lane.lacks_pool() { 0 } else { state.idle.len() };
            state.idle.insert(at, lane);
        }
        (state.busy, state.last_used) = (state.busy - 1, Some(Instant::now()));
        self.lanes.returned.notify_all();
    }
}
