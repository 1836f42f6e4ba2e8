//! The directory, which has an entry for each column chunk, and the bytes that an entry points to.

use bytemuck::{Pod, Zeroable};
use pagescan_error::Result;

use super::filter::{FilterBuilder, FilterShape};
use super::record;
use super::seal::{Part, Seals};
use crate::ids::ChunkId;
use crate::page::chunk::PageSummary;
use crate::page::map::PageMap;

/// Where a chunk's record lies. Its filter, if it has buckets, comes straight after.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: u64,
    pub length: u64,
    pub filter: FilterShape,
    /// XXH64 of the chunk in the data file, from its first page or dictionary to the end of its last.
    pub content: u64,
}

impl Entry {
    /// From an entry without its seal. Format 1's is shorter, and leaves `content` at 0.
    pub fn parse(stored: &[u8]) -> Self {
        let mut entry = Self::default();
        bytemuck::bytes_of_mut(&mut entry)[..stored.len()].copy_from_slice(stored);
        entry
    }

    /// A filter starts with a table of where each bucket starts, and then of where the last one ends. This is the place
    /// in the sidecar of that table's number `at`. The numbers take 8 bytes, and count from the start of the table.
    pub fn table_offset(&self, at: u64) -> u64 {
        self.offset.saturating_add(self.length).saturating_add(at.saturating_mul(8))
    }
}

/// A chunk's record and filter, and its entry but for the offset.
pub struct EncodedChunk {
    pub chunk: ChunkId,
    pub entry: Entry,
    pub bytes: Vec<u8>,
}

impl EncodedChunk {
    /// The entry's `content` is left at 0.
    pub fn new(
        chunk: ChunkId,
        map: &PageMap,
        summaries: Option<Vec<PageSummary>>,
        filter: Option<FilterBuilder>,
        seals: Seals,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        seals.append(Part::Record(chunk), &record::encode(map, summaries)?, &mut bytes);
        let length = bytes.len() as u64;
        let filter = filter.map(|filter| filter.finish(map.pages.len() as u32, chunk, seals, &mut bytes));
        Ok(Self { chunk, entry: Entry { length, filter: filter.unwrap_or_default(), ..Entry::default() }, bytes })
    }
}
