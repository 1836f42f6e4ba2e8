//! The cache's GPU memory. Allocating and freeing through the driver holds up every lane, so it takes large slabs and
//! divides them itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use pagescan_kernels::abi::Ptr;
use pagescan_kernels::{Device, DeviceBuffer};
use parking_lot::Mutex;

/// Between these, a new slab is half of what is held already.
const SLAB_BYTES: (usize, usize) = (256 << 20, 2 << 30);
/// One part in this many of the GPU's memory is left to others.
const SPARE_SHARE: usize = 10;

/// Its memory is freed with the last of its blocks, once [`Slabs`] has let go of it.
pub struct Slab {
    buffer: DeviceBuffer,
    /// The length of each free range, by its start. No two touch.
    free: Mutex<BTreeMap<usize, usize>>,
}

/// A part of a slab. Dropping it frees the part.
pub struct Block {
    pub slab: Arc<Slab>,
    start: usize,
    pub bytes: usize,
}

impl Block {
    pub fn address(&self) -> Ptr {
        Ptr(self.slab.buffer.address()).plus(self.start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut free = self.slab.free.lock();
        let end = self.start + self.bytes + free.remove(&(self.start + self.bytes)).unwrap_or(0);
        let before = free.range(..self.start).next_back().filter(|&(start, bytes)| start + bytes == self.start);
        let start = before.map_or(self.start, |(&start, _)| start);
        free.insert(start, end - start);
    }
}

impl Slab {
    fn take(self: &Arc<Self>, bytes: usize) -> Option<Block> {
        let mut free = self.free.lock();
        let (&start, &room) = free.iter().find(|&(_, &room)| room >= bytes)?;
        free.remove(&start);
        free.extend((room > bytes).then_some((start + bytes, room - bytes)));
        Some(Block { slab: self.clone(), start, bytes })
    }
}

pub struct Slabs {
    all: Vec<Arc<Slab>>,
    has_one_block_each: bool,
}

impl Slabs {
    pub fn new(has_one_block_each: bool) -> Self {
        Self { all: Vec::new(), has_one_block_each }
    }

    /// A block of `bytes`, which is a multiple of 16. It takes another slab if need be, as long as all stay within `limit`.
    pub fn take(&mut self, device: &Device, bytes: usize, limit: usize) -> Option<Block> {
        if let Some(block) = self.all.iter().find_map(|slab| slab.take(bytes)) {
            return Some(block);
        }
        // Those without blocks are too small, and may be what stands in the way of a larger one.
        self.all.retain(|slab| Arc::strong_count(slab) > 1);
        let held: usize = self.all.iter().map(|slab| slab.buffer.size()).sum();
        let allowed = limit.checked_sub(held).filter(|&allowed| allowed >= bytes)?;
        let (free, total) = device.free_and_total().ok()?;
        let available = allowed.min(free.saturating_sub(total / SPARE_SHARE));
        let usual = if self.has_one_block_each { 0 } else { (held / 2).clamp(SLAB_BYTES.0, SLAB_BYTES.1) };
        let size = usual.max(bytes).min(available);
        let buffer = (size >= bytes).then(|| device.allocate_if_free(size).ok())??;
        self.all.push(Arc::new(Slab { buffer, free: Mutex::new([(0, size)].into()) }));
        self.all.last()?.take(bytes)
    }

    pub fn has(&self, slab: &Arc<Slab>) -> bool {
        self.all.iter().any(|own| Arc::ptr_eq(own, slab))
    }

    /// Lets go of this slab or, without one, of any.
    pub fn remove(&mut self, slab: Option<&Arc<Slab>>) -> Option<Arc<Slab>> {
        let at = self.all.iter().position(|own| slab.is_none_or(|slab| Arc::ptr_eq(own, slab)))?;
        Some(self.all.remove(at))
    }
}
