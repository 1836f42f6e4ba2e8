//! A cache with a memory limit, which drops what was used least recently.

use std::hash::Hash;

use lru::LruCache;
use parking_lot::Mutex;

pub struct Cache<K, V> {
    limit: usize,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    /// Each value with its size.
    entries: LruCache<K, (V, usize)>,
    total: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit: limit_bytes, state: Mutex::new(State { entries: LruCache::unbounded(), total: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.state.lock().entries.get(key).map(|(value, _)| value.clone())
    }

    pub fn remove(&self, key: &K) {
        let State { entries, total } = &mut *self.state.lock();
        *total -= entries.pop(key).map_or(0, |(_, bytes)| bytes);
    }

    /// `bytes` is the memory that the value holds beyond its own size.
    pub fn insert(&self, key: K, value: V, bytes: usize) {
        let bytes = bytes + size_of::<(K, V)>();
        let State { entries, total } = &mut *self.state.lock();
        *total += bytes;
        *total -= entries.put(key, (value, bytes)).map_or(0, |(_, replaced)| replaced);
        while *total > self.limit {
            *total -= entries.pop_lru().map_or(*total, |(_, (_, evicted))| evicted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let cache = Cache::new(250);
        cache.insert('a', 1, 100);
        cache.insert('b', 2, 100);
        cache.insert('a', 3, 100);
        cache.insert('c', 4, 100);
        assert_eq!(['a', 'b', 'c'].map(|key| cache.get(&key)), [Some(3), None, Some(4)]);
    }
}
