//! Queries by their tickets, from `GetFlightInfo` until their result has been sent.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use pagescan_cluster::user::User;
use parking_lot::Mutex;

use crate::query::Query;

/// Clients may never fetch a result. With this many waiting, or this much text and values, the oldest is forgotten.
const MAX_WAITING: usize = 1024;
const MAX_WAITING_BYTES: usize = 256 << 20;

#[derive(Default, Clone)]
pub struct Pending(Arc<Mutex<Tickets>>);

#[derive(Default)]
struct Tickets {
    /// Each with its size.
    waiting: VecDeque<(u128, Query, usize)>,
    running: HashMap<u128, Query>,
}

/// While this lives, the query can be found by its handle.
pub struct Fetch(Pending, u128);

impl Drop for Fetch {
    fn drop(&mut self) {
        self.0.0.lock().running.remove(&self.1);
    }
}

impl Pending {
    /// Returns a handle that other clients cannot guess.
    pub fn put(&self, query: Query, bytes: usize) -> u128 {
        let (handle, waiting) = (rand::random(), &mut self.0.lock().waiting);
        let mut total = bytes + waiting.iter().map(|(.., bytes)| bytes).sum::<usize>();
        while (waiting.len() >= MAX_WAITING || total > MAX_WAITING_BYTES)
            && let Some((.., forgotten)) = waiting.pop_front()
        {
            total -= forgotten;
        }
        waiting.push_back((handle, query, bytes));
        handle
    }

    /// Succeeds once for each handle, and only for a user who still has the rights that the query was planned under.
    pub fn take(&self, handle: u128, user: &User) -> Option<(Query, Fetch)> {
        let mut tickets = self.0.lock();
        let at = tickets
            .waiting
            .iter()
            .rposition(|(other, query, _)| *other == handle && (user.is_admin || **query.user() == *user))?;
        let (_, query, _) = tickets.waiting.remove(at)?;
        tickets.running.insert(handle, query.clone());
        Some((query, Fetch(self.clone(), handle)))
    }

    pub fn find(&self, handle: u128, user: &User) -> Option<Query> {
        let tickets = self.0.lock();
        let waiting = || tickets.waiting.iter().find(|(other, ..)| *other == handle).map(|(_, query, _)| query);
        tickets.running.get(&handle).or_else(waiting).filter(|query| user.oversees(query.user())).cloned()
    }
}
