//! What the cache admits and evicts.
//!
//! While there is room, everything is admitted. After that, a newcomer may evict only what has not been used since an
//! earlier query last wanted the newcomer. So a table that is read once evicts nothing, and one that is larger than the
//! cache keeps the same part there from scan to scan, where evicting the oldest would lose each part just before its
//! next use. Data that really has become hot gets in on its second query.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use pagescan_format::ids::{LeafId, RowGroupId};
use pagescan_kernels::abi::{Plane, Ptr};
use pagescan_kernels::{Device, Yielding};
use pagescan_protocol::api::CachedChunks;
use pagescan_protocol::query_id::QueryId;
use parking_lot::Mutex;

use super::key::Key;
use super::slabs::{Block, Slabs};

/// What has not been used for this long gives way to anything.
const IDLE: Duration = Duration::from_secs(600);
/// After the GPU has been found full, the cache does not try to grow for this long.
const FULL: Duration = Duration::from_secs(60);
/// How long memory that is taken back is awaited from the tasks that are reading it.
const RETURN: Duration = Duration::from_secs(1);
/// These two bound the host's memory, at a few hundred bytes each.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_ABSENT: usize = 1 << 18;

/// One column of one segment, in tiles. Its memory stays for as long as this is held, even once it is evicted.
pub struct Packed {
    pub planes: Vec<Plane>,
    /// See [`pagescan_kernels::Measured::is_small`].
    pub is_small: bool,
    block: Block,
}

impl Packed {
    pub fn has_nulls(&self) -> bool {
        self.planes[0].valid != Ptr::NULL
    }

    pub fn bytes(&self) -> usize {
        self.block.bytes
    }
}

struct Entry {
    packed: Arc<Packed>,
    /// When the last scan that used it began.
    used: Instant,
}

/// What is remembered of a segment that is not held.
#[derive(Clone, Copy, Default)]
struct Absent {
    /// The last query that wanted it, and when the one before that did.
    latest: Option<(QueryId, Instant)>,
    earlier: Option<Instant>,
    /// Once it has been measured.
    bytes: Option<usize>,
    /// When packing it failed.
    failed: Option<Instant>,
}

struct State {
    entries: LruCache<Key, Entry, ahash::RandomState>,
    absent: LruCache<Key, Absent, ahash::RandomState>,
    /// For each file's stamp, row group and leaf, how many entries there are.
    counts: BTreeMap<(u64, RowGroupId, LeafId), usize>,
    claimed: HashSet<Key>,
    held_bytes: usize,
    claimed_bytes: usize,
    /// What was held when memory last ran out, and when that was.
    ceiling: Option<(usize, Instant)>,
}

impl State {
    fn remember(&mut self, key: Key) -> &mut Absent {
        self.absent.get_or_insert_mut(key, Absent::default)
    }

    fn evict(&mut self, key: Key) {
        let Some(Entry { packed, used }) = self.entries.pop(&key) else { return };
        self.held_bytes -= packed.bytes();
        let place = (key.stamp, key.chunk.row_group, key.chunk.leaf);
        match self.counts.get_mut(&place) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.counts.remove(&place),
        }
        self.absent.put(key, Absent { earlier: Some(used), bytes: Some(packed.bytes()), ..Absent::default() });
    }

    /// The entries that have not been used since then, oldest first.
    fn unused_since(&self, then: Option<Instant>) -> impl Iterator<Item = (&Key, &Entry)> {
        let is_old = move |used: Instant| then.is_some_and(|then| used < then) || used.elapsed() > IDLE;
        self.entries.iter().rev().take_while(move |(_, entry)| is_old(entry.used))
    }
}

pub struct Cache {
    limit: usize,
    state: Mutex<State>,
    /// Apart from the state, so that lookups do not wait for the driver. Whoever needs both takes this first.
    slabs: Mutex<Slabs>,
}

impl Cache {
    /// Whatever the limit, it takes only memory that is free. With `separate_allocations`, each entry has one of its own,
    /// so that a memory checker sees its end.
    pub fn new(limit: usize, separate_allocations: bool) -> Arc<Self> {
        let state = State {
            entries: LruCache::unbounded_with_hasher(Default::default()),
            absent: LruCache::unbounded_with_hasher(Default::default()),
            counts: BTreeMap::new(),
            claimed: HashSet::new(),
            held_bytes: 0,
            claimed_bytes: 0,
            ceiling: None,
        };
        Arc::new(Self { limit, state: Mutex::new(state), slabs: Mutex::new(Slabs::new(separate_allocations)) })
    }

    pub fn held_bytes(&self) -> u64 {
        self.state.lock().held_bytes as u64
    }

    /// Whether it holds anything of this row group of the file with this stamp.
    pub fn holds(&self, stamp: u64, row_group: RowGroupId) -> bool {
        let all = (stamp, row_group, LeafId(0))..=(stamp, row_group, LeafId(u32::MAX));
        self.state.lock().counts.range(all).next().is_some()
    }

    /// Adds what it holds of the file with this stamp.
    pub fn list(&self, stamp: u64, held: &mut CachedChunks) {
        let all = (stamp, RowGroupId(0), LeafId(0))..=(stamp, RowGroupId(u32::MAX), LeafId(u32::MAX));
        for (&(_, row_group, leaf), _) in self.state.lock().counts.range(all) {
            held.entry(row_group).or_default().insert(leaf);
        }
    }

    /// The same for every file, by its stamp.
    pub fn list_all(&self, held: &mut BTreeMap<u64, CachedChunks>) {
        for &(stamp, row_group, leaf) in self.state.lock().counts.keys() {
            held.entry(stamp).or_default().entry(row_group).or_default().insert(leaf);
        }
    }
}

impl Yielding for Cache {
    /// Empties and frees the slab of the oldest entry.
    fn give_back(&self) -> bool {
        let slab = {
            let (mut slabs, mut state) = (self.slabs.lock(), self.state.lock());
            let oldest = state.entries.peek_lru().map(|(_, entry)| &entry.packed.block.slab);
            let Some(slab) = slabs.remove(oldest) else { return false };
            let within = state.entries.iter().filter(|(_, entry)| Arc::ptr_eq(&entry.packed.block.slab, &slab));
            Vec::from_iter(within.map(|(key, _)| *key)).into_iter().for_each(|key| state.evict(key));
            state.ceiling = Some((state.held_bytes, Instant::now()));
            slab
        };
        let asked = Instant::now();
        while Arc::strong_count(&slab) > 1 && asked.elapsed() < RETURN {
            std::thread::sleep(Duration::from_millis(1));
        }
        true
    }
}

/// One scan's use of a cache.
#[derive(Clone)]
pub struct Visit {
    pub cache: Arc<Cache>,
    query: QueryId,
    began: Instant,
    /// Whether the scan is larger than the cache. It then caches all of a slice's columns or none, since a slice that lacks
    /// one still needs a task, and its filter's columns, which come first, save the least.
    pub is_crowded: bool,
}

impl Visit {
    pub fn new(cache: Arc<Cache>, query: QueryId) -> Self {
        Self { cache, query, began: Instant::now(), is_crowded: false }
    }

    /// For aggregates over this many stored bytes.
    pub fn aggregating(self, bytes: u64) -> Self {
        Self { is_crowded: bytes > self.cache.limit as u64, ..self }
    }

    /// Counts it as used.
    pub fn get(&self, key: &Key) -> Option<Arc<Packed>> {
        let mut state = self.cache.state.lock();
        let entry = state.entries.get_mut(key)?;
        entry.used = entry.used.max(self.began);
        Some(entry.packed.clone())
    }

    /// Makes room for all these segments, each with a guess at its size, or for none of them.
    pub fn claim(&self, wanted: &[(Key, usize)]) -> Option<Vec<Claim>> {
        let mut state = self.cache.state.lock();
        let (mut sizes, mut wanted_before, mut is_open) = (Vec::new(), Some(self.began), true);
        for &(key, guess) in wanted {
            is_open &= !state.claimed.contains(&key) && !state.entries.contains(&key);
            let absent = state.remember(key);
            if absent.latest.is_none_or(|(query, _)| query != self.query) {
                absent.earlier = absent.latest.replace((self.query, self.began)).map(|(_, at)| at).or(absent.earlier);
            }
            is_open &= absent.failed.is_none_or(|failed| failed.elapsed() > IDLE);
            wanted_before = wanted_before.min(absent.earlier);
            sizes.push(absent.bytes.unwrap_or(guess));
        }
        while state.absent.len() > MAX_ABSENT {
            state.absent.pop_lru();
        }
        let ceiling = state.ceiling.filter(|(_, since)| since.elapsed() < FULL).map_or(usize::MAX, |(bytes, _)| bytes);
        let needed = sizes.iter().fold(state.held_bytes + state.claimed_bytes, |all, &own| all.saturating_add(own));
        let mut excess_bytes = needed.saturating_sub(ceiling.min(self.cache.limit));
        let excess_entries = (state.entries.len() + state.claimed.len() + wanted.len()).saturating_sub(MAX_ENTRIES);
        let mut victims = Vec::new();
        {
            let mut unused = state.unused_since(wanted_before).filter(|_| is_open);
            while excess_bytes > 0 || victims.len() < excess_entries {
                let (key, entry) = unused.next()?;
                excess_bytes = excess_bytes.saturating_sub(entry.packed.bytes());
                victims.push(*key);
            }
        }
        is_open.then(|| {
            victims.into_iter().for_each(|key| state.evict(key));
            let claim = |(&(key, _), bytes): (&(Key, usize), usize)| {
                state.claimed.insert(key);
                state.claimed_bytes += bytes;
                Claim { visit: self.clone(), key, bytes, wanted_before, block: None }
            };
            wanted.iter().zip(sizes).map(claim).collect()
        })
    }
}

/// The right to add one entry. Meanwhile other tasks read that segment from its pages.
pub struct Claim {
    visit: Visit,
    pub key: Key,
    /// What has been set aside for it.
    bytes: usize,
    wanted_before: Option<Instant>,
    block: Option<Block>,
}

impl Claim {
    /// Finds memory for the size that it has turned out to have, or gives up.
    pub fn place(&mut self, device: &Device, bytes: usize) -> Option<Ptr> {
        let cache = &self.visit.cache;
        let mut slabs = cache.slabs.lock();
        cache.state.lock().remember(self.key).bytes = Some(bytes);
        if bytes > cache.limit {
            return None;
        }
        loop {
            self.block = slabs.take(device, bytes, cache.limit);
            if let Some(block) = &self.block {
                return Some(block.address());
            }
            let mut state = cache.state.lock();
            let Some(victim) = state.unused_since(self.wanted_before).next().map(|(key, _)| *key) else {
                state.ceiling = Some((state.held_bytes + state.claimed_bytes - self.bytes, Instant::now()));
                return None;
            };
            state.evict(victim);
        }
    }

    /// Adds the entry, whose memory has been placed and written.
    pub fn fulfil(mut self, planes: Vec<Plane>, is_small: bool) {
        let (key, slabs) = (self.key, self.visit.cache.slabs.lock());
        let Some(block) = self.block.take().filter(|block| slabs.has(&block.slab)) else { return };
        let mut state = self.visit.cache.state.lock();
        state.held_bytes += block.bytes;
        *state.counts.entry((key.stamp, key.chunk.row_group, key.chunk.leaf)).or_default() += 1;
        state.absent.pop(&key);
        state.entries.put(key, Entry { packed: Arc::new(Packed { planes, is_small, block }), used: self.visit.began });
    }

    /// Keeps other scans from trying the same for a while.
    pub fn fail(self) {
        self.visit.cache.state.lock().remember(self.key).failed = Some(Instant::now());
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.visit.cache.state.lock();
        state.claimed.remove(&self.key);
        state.claimed_bytes -= self.bytes;
    }
}
