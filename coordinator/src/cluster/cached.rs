//! What a worker's GPUs had cached when it last listed its files. It steers work, and never decides an answer.

use std::collections::{BTreeMap, HashMap};

use pagescan_format::ids::ChunkId;
use pagescan_protocol::api::{CachedChunks, Listing};
use parking_lot::Mutex;

/// Files that have been deleted are never listed again, so now and then all are forgotten.
const MAX_FILES: usize = 1 << 20;

/// By the stamp of the worker's copy.
#[derive(Debug, Default)]
pub struct CachedFiles(Mutex<HashMap<u64, CachedChunks>>);

impl CachedFiles {
    /// Replaces what is known of the listing's files.
    pub fn update(&self, listing: &mut Listing) {
        let mut known = self.0.lock();
        if known.len() > MAX_FILES {
            known.clear();
        }
        if !known.is_empty() {
            listing.files.iter().for_each(|file| _ = known.remove(&file.stamp));
        }
        let stamp = |at: usize| listing.files.get(at).map(|file| file.stamp);
        known.extend(listing.cached.drain(..).filter_map(|(at, chunks)| Some((stamp(at)?, chunks))));
    }

    /// Replaces all that is known.
    pub fn replace(&self, cached: BTreeMap<u64, CachedChunks>) {
        *self.0.lock() = cached.into_iter().collect();
    }

    /// Whether it has all these chunks of one file, of which there must be some.
    pub fn has(&self, stamp: u64, chunks: &[ChunkId]) -> bool {
        let has_all = |held: &CachedChunks| {
            chunks.iter().all(|chunk| held.get(&chunk.row_group).is_some_and(|leaves| leaves.contains(chunk.leaf)))
        };
        !chunks.is_empty() && self.0.lock().get(&stamp).is_some_and(has_all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
