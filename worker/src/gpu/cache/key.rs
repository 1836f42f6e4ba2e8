//! The name of one of the cache's entries.

use pagescan_format::ids::ChunkId;
use pagescan_kernels::abi::{Conversion, Layout};
use pagescan_kernels::planes_for;
use pagescan_protocol::work::FileVersion;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// These two are those of the [`FileVersion`].
    pub stamp: u64,
    footer_hash: u64,
    pub chunk: ChunkId,
    pub segment: u64,
    /// Tables that give a column different types have an entry each.
    pub layout: Layout,
}

impl Key {
    pub fn new(file: &FileVersion, chunk: ChunkId, segment: u64, layout: Layout) -> Self {
        Self { stamp: file.stamp, footer_hash: file.footer_hash, chunk, segment, layout }
    }

    pub fn is_text(&self) -> bool {
        self.layout.conversion == Conversion::View as u32
    }

    pub fn planes(&self) -> usize {
        planes_for(self.layout.target_bytes, self.is_text())
    }
}
