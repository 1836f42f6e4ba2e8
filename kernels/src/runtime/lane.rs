//! One stream with its own device memory and pinned staging memory. Lanes overlap with each other, so
//! the code that drives one can be plain and blocking.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::backend::Function;
use super::device::{Device, DeviceBuffer, QueryKernel};
use super::queue::{Launch, Queue, Timing, WaitClock};
use crate::abi::{Fault, Ptr};
use crate::{Error, Result};

const ALIGNMENT: usize = 16;
/// A piece starts and ends on this, as direct reads need.
const PAGE_BYTES: usize = 4096;
/// A copy this long uses the bus well, and need not wait for more.
const ENOUGH_TO_COPY: usize = 2 << 20;

#[derive(Debug, Clone, Copy)]
pub struct LaneMemory {
    pub device_bytes: usize,
    /// The largest single copy. Twice this is pinned: the host fills one half while the other is copied.
    pub piece_bytes: usize,
    /// Makes every allocation one of its own, so that a memory checker sees its ends. Slow.
    pub separate_allocations: bool,
}

/// Downloaded bytes, aligned for any Arrow type.
#[derive(Debug)]
pub struct HostBytes {
    words: Vec<u128>,
    bytes: usize,
}

impl HostBytes {
    pub fn typed<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&bytemuck::cast_slice::<u128, u8>(&self.words)[..self.bytes])
    }

    /// The storage, and how many of its bytes count.
    pub fn into_parts(self) -> (Vec<u128>, usize) {
        (self.words, self.bytes)
    }
}

pub struct Lane {
    // First, so that it is dropped, and has waited, before the memory and kernels that it uses.
    pub(crate) queue: Queue,
    memory: LaneMemory,
    pool: Option<DeviceBuffer>,
    /// Uploads take it from the start, so that they lie side by side. All else takes it from the end.
    free: Range<usize>,
    separate: Vec<DeviceBuffer>,
    results: Vec<DeviceBuffer>,
    half: usize,
    staged: usize,
    pub(crate) status: Ptr,
    pub(crate) launched: Vec<Arc<QueryKernel>>,
    pub(crate) device: Arc<Device>,
}

fn copying(bytes: &[u8]) -> impl FnMut(usize, &mut [u8]) -> Result<()> {
    |offset, piece| {
        piece.copy_from_slice(&bytes[offset..offset + piece.len()]);
        Ok(())
    }
}

impl Lane {
    pub fn new(device: Arc<Device>, mut memory: LaneMemory) -> Result<Self> {
        memory.piece_bytes = memory.piece_bytes.next_multiple_of(PAGE_BYTES);
        memory.device_bytes -= memory.device_bytes % ALIGNMENT;
        let queue = Queue::new(device.with_room(|| device.backend.stream(2 * memory.piece_bytes))?);
        let (separate, results, launched) = (Vec::new(), Vec::new(), Vec::new());
        let mut lane = Self {
            queue,
            memory,
            pool: None,
            free: 0..0,
            separate,
            results,
            half: 0,
            staged: 0,
            status: Ptr::NULL,
            launched,
            device,
        };
        lane.take_pool().map(|()| lane)
    }

    /// Allocates its pool, unless it has it.
    pub fn take_pool(&mut self) -> Result<()> {
        if self.lacks_pool() {
            self.pool = Some(self.device.allocate(self.memory.device_bytes)?);
        }
        Ok(())
    }

    pub fn lacks_pool(&self) -> bool {
        self.pool.is_none() && !self.memory.separate_allocations
    }

    /// Frees its device memory, and keeps what takes longer to make. [`Self::take_pool`] must come before the next batch.
    pub fn free_pool(&mut self) -> Result<()> {
        self.queue.stream.attach()?;
        self.queue.reset()?;
        self.pool = None;
        self.separate.clear();
        self.results.clear();
        Ok(())
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// From now on its thread does not sleep while it waits. That suits many short steps, each of which needs the last.
    pub fn spin_while_waiting(&mut self) {
        self.queue.spins = true;
    }

    /// The size of its pool.
    pub fn device_bytes(&self) -> usize {
        self.memory.device_bytes
    }

    /// Notes when the device does each copy and kernel, until [`Self::stop_timing`].
    pub fn start_timing(&mut self) -> Result<()> {
        self.queue.stream.attach()?;
        self.queue.start_timing()
    }

    pub fn stop_timing(&mut self) -> Result<Vec<Timing>> {
        self.queue.stop_timing()
    }

    /// Starts a batch on the calling thread. All memory of the last batch is released.
    pub fn begin(&mut self) -> Result<()> {
        self.queue.stream.attach()?;
        self.queue.reset()?;
        (self.free, self.staged) = (0..self.memory.device_bytes, 0);
        self.separate.clear();
        self.results.clear();
        self.launched.clear();
        self.status = self.upload(&[0_u64])?;
        Ok(())
    }

    /// Uninitialised memory that lasts until the next batch.
    pub fn allocate(&mut self, bytes: usize) -> Result<Ptr> {
        self.free.end -= self.room_for(bytes)?;
        self.memory_at(self.free.end, bytes)
    }

    fn room_for(&self, bytes: usize) -> Result<usize> {
        if bytes < self.free.len() { Ok(bytes.next_multiple_of(ALIGNMENT)) } else { Err(Error::PoolFull) }
    }

    fn memory_at(&mut self, start: usize, bytes: usize) -> Result<Ptr> {
        if let Some(pool) = &self.pool {
            return Ok(Ptr(pool.address()).plus(start));
        }
        let buffer = self.device.allocate(bytes)?;
        let address = Ptr(buffer.address());
        self.separate.push(buffer);
        Ok(address)
    }

    /// Uninitialised memory outside the pool, which [`Self::take_results`] hands over.
    pub fn allocate_result(&mut self, bytes: usize) -> Result<Ptr> {
        let buffer = self.device.allocate(bytes)?;
        let address = Ptr(buffer.address());
        self.results.push(buffer);
        Ok(address)
    }

    /// Waits for the batch, and gives up its results' memory.
    pub fn take_results(&mut self) -> Result<Vec<DeviceBuffer>> {
        self.finish()?;
        Ok(std::mem::take(&mut self.results))
    }

    /// Waits for all queued work, and reports a kernel's fault.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: nothing is read but the status.
        unsafe { self.download(&[]) }.map(drop)
    }

    /// Lets another thread see how long the lane has been kept waiting by its device.
    pub fn wait_clock(&self) -> WaitClock {
        self.queue.clock.clone()
    }

    fn pinned(&self, start: usize, bytes: usize) -> *mut [u8] {
        assert!(start + bytes <= 2 * self.memory.piece_bytes);
        std::ptr::slice_from_raw_parts_mut(self.queue.stream.pinned().wrapping_add(start), bytes)
    }

    /// The start of pinned memory that no queued copy uses.
    fn stage(&mut self, bytes: usize, alignment: usize) -> Result<usize> {
        let mut start = self.staged.next_multiple_of(alignment.max(ALIGNMENT));
        if start + bytes > self.memory.piece_bytes {
            self.queue.send_upload()?;
            self.queue.stream.set_fence(self.half)?;
            self.half ^= 1;
            self.queue.clock.during(|| self.queue.stream.wait_for_fence(self.half))?;
            start = 0;
        }
        self.staged = start + bytes;
        Ok(self.half * self.memory.piece_bytes + start)
    }

    /// Uploads what `fill` writes. It is called with consecutive pieces, and the offset of each. Their
    /// addresses are multiples of `alignment`, which divides 4096.
    pub fn upload_with<E: From<Error>>(
        &mut self,
        bytes: usize,
        alignment: usize,
        fill: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<Ptr, E> {
        let room = self.room_for(bytes)?;
        let target = self.memory_at(self.free.start, bytes)?;
        self.free.start += room;
        // SAFETY: it has just been allocated, in whole multiples of the alignment if it is the pool's.
        unsafe { self.write_with(target, bytes, alignment, fill) }.map(|()| target)
    }

    /// # Safety
    /// No queued work uses the target. If the lane has a pool, it has room up to a multiple of 16 bytes.
    unsafe fn write_with<E: From<Error>>(
        &mut self,
        target: Ptr,
        bytes: usize,
        alignment: usize,
        mut fill: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for offset in (0..bytes).step_by(self.memory.piece_bytes) {
            let length = self.memory.piece_bytes.min(bytes - offset);
            let start = self.stage(length, alignment)?;
            // SAFETY: `stage` hands out each part of the pinned memory once, until its copy has ended.
            fill(offset, unsafe { &mut *self.pinned(start, length) })?;
            // SAFETY: as above. The piece lies within `target`, and only the pool's allocations merge.
            unsafe { self.queue.upload(target.plus(offset), start, length, ALIGNMENT) }?;
            if self.queue.held_bytes() >= ENOUGH_TO_COPY || self.pool.is_none() {
                self.queue.send_upload()?;
            }
        }
        Ok(())
    }

    pub fn upload<T: Pod>(&mut self, values: &[T]) -> Result<Ptr> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        self.upload_with(bytes.len(), 1, copying(bytes))
    }

    /// Uploads to memory that is not the lane's.
    ///
    /// # Safety
    /// No queued work uses the target, which has room up to a multiple of 16 bytes, and outlives the batch.
    pub unsafe fn write(&mut self, target: Ptr, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write_with(target, bytes.len(), 1, copying(bytes)) }
    }

    /// Copies within the device, after all work so far.
    ///
    /// # Safety
    /// Both are this long, do not overlap, and outlive the batch.
    pub unsafe fn copy(&mut self, to: Ptr, from: Ptr, bytes: usize) -> Result<()> {
        self.queue.send_all()?;
        // SAFETY: the caller's promise.
        self.queue.send("copy", |stream| unsafe { stream.copy(to, from, bytes) })
    }

    /// Waits for all queued work and fetches these regions, unless a kernel has reported a fault.
    ///
    /// # Safety
    /// Each region lies within an allocation on this device.
    pub unsafe fn download(&mut self, regions: &[(Ptr, usize)]) -> Result<Vec<HostBytes>> {
        let regions = [&[(self.status, size_of::<u64>())], regions].concat();
        let empty = |&(_, bytes): &(Ptr, usize)| HostBytes { words: vec![0; bytes.div_ceil(16)], bytes };
        let mut fetched: Vec<HostBytes> = regions.iter().map(empty).collect();

        self.queue.send_all()?;
        // The stream copies in order, so these copies cannot overtake uploads from the same pinned memory.
        let mut arriving: Vec<(usize, usize, *mut [u8])> = Vec::new();
        let mut receive = |queue: &mut Queue, arriving: &mut Vec<(usize, usize, *mut [u8])>| -> Result<()> {
            queue.wait()?;
            for (region, offset, piece) in arriving.drain(..) {
                let target: &mut [u8] = bytemuck::cast_slice_mut(&mut fetched[region].words);
                // SAFETY: the copy into this piece has ended.
                target[offset..offset + piece.len()].copy_from_slice(unsafe { &*piece });
            }
            Ok(())
        };
        let (piece_bytes, mut filled) = (self.memory.piece_bytes, 0);
        for (region, &(source, bytes)) in regions.iter().enumerate() {
            for offset in (0..bytes).step_by(piece_bytes) {
                let length = piece_bytes.min(bytes - offset);
                if filled + length > 2 * piece_bytes {
                    receive(&mut self.queue, &mut arriving)?;
                    filled = 0;
                }
                let piece = self.pinned(filled, length);
                // SAFETY: the piece is read only by `receive`, and the source is the caller's promise.
                self.queue.send("download", |stream| unsafe { stream.download(&mut *piece, source.plus(offset)) })?;
                arriving.push((region, offset, piece));
                filled += length.next_multiple_of(ALIGNMENT);
            }
        }
        receive(&mut self.queue, &mut arriving)?;
        self.staged = 0;

        let status = fetched.remove(0).typed::<u64>()[0];
        match Fault::from_code(status as u32) {
            Some(fault) => Err(Error::Refused { tag: (status >> 32) as u32, fault }),
            None => Ok(fetched),
        }
    }

    /// # Safety
    /// `Args` is the kernel's argument struct, and its pointers are valid for `blocks` blocks.
    pub(crate) unsafe fn launch<Args: Pod>(
        &mut self,
        name: &'static str,
        function: Function,
        blocks: usize,
        args: Args,
    ) {
        if blocks > 0 {
            let args = bytemuck::pod_collect_to_vec(&[args]);
            // SAFETY: the caller's promise.
            unsafe { self.queue.push(Launch { name, function, blocks: blocks as u32, args }) }
        }
    }
}
