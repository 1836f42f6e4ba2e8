//! Planned queries that wait for their `DoGet`.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// Clients may never fetch a result. With this many waiting, the oldest is forgotten.
const MOST_PENDING: usize = 1024;

pub struct Pending<T>(Mutex<VecDeque<(u128, T)>>);

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pending<T> {
    /// Returns a handle that other clients cannot guess.
    pub fn put(&self, item: T) -> u128 {
        let (handle, mut waiting) = (rand::random(), self.0.lock());
        if waiting.len() == MOST_PENDING {
            waiting.pop_front();
        }
        waiting.push_back((handle, item));
        handle
    }

    pub fn take(&self, handle: u128) -> Option<T> {
        let mut waiting = self.0.lock();
        let at = waiting.iter().rposition(|(other, _)| *other == handle)?;
        waiting.remove(at).map(|(_, item)| item)
    }
}
