//! The memory of operators' tables and of results. The driver takes milliseconds to allocate or free, so freed blocks are
//! kept for reuse.

use std::collections::VecDeque;
use std::sync::Arc;

use pagescan_kernels::abi::Ptr;
use pagescan_kernels::{Device, DeviceBuffer, Error, Yielding};
use parking_lot::Mutex;

use crate::gpu::stop::Stop;
use crate::task::CpuReason;

const MIN_BLOCK_BYTES: usize = 1 << 20;

pub struct Heap {
    limit: usize,
    min_block_bytes: usize,
    /// Whether each block has just its size, so that a memory checker sees its ends.
    is_exact: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    /// The oldest first.
    idle: VecDeque<DeviceBuffer>,
    idle_bytes: usize,
}

/// No queued kernel may use it once it is dropped.
pub struct Block {
    buffer: Option<DeviceBuffer>,
    heap: Arc<Heap>,
}

impl Heap {
    pub fn new(limit: usize, is_exact: bool) -> Arc<Self> {
        Self::with_blocks_from(MIN_BLOCK_BYTES, limit, is_exact)
    }

    pub fn with_blocks_from(min_block_bytes: usize, limit: usize, is_exact: bool) -> Arc<Self> {
        Arc::new(Self { limit, min_block_bytes, is_exact, state: Mutex::default() })
    }

    /// How much more may be allocated.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.state.lock().used)
    }

    /// Uninitialised memory, of whole multiples of 16 bytes.
    pub fn allocate(self: &Arc<Self>, device: &Device, bytes: usize) -> Result<Block, Stop> {
        let bytes = match self.is_exact {
            true => bytes.max(1).next_multiple_of(16),
            // Eight sizes to each doubling, so that a query like the last finds its blocks again.
            false => bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(self.min_block_bytes)),
        };
        if bytes > self.room() {
            return Err(Stop::NeedsCpu(CpuReason::OperatorMemory));
        }
        let buffer = match self.reuse(bytes) {
            Some(buffer) => buffer,
            None => self.fresh(device, bytes)?,
        };
        self.state.lock().used += buffer.size();
        Ok(Block { buffer: Some(buffer), heap: self.clone() })
    }

    fn reuse(&self, bytes: usize) -> Option<DeviceBuffer> {
        let State { idle, idle_bytes, .. } = &mut *self.state.lock();
        let fitting = (0..idle.len()).filter(|&at| (bytes..=bytes + bytes / 2).contains(&idle[at].size()));
        fitting
            .min_by_key(|&at| idle[at].size())
            .and_then(|at| idle.remove(at))
            .inspect(|own| *idle_bytes -= own.size())
    }

    /// Idle blocks go before the cache is asked for its memory.
    fn fresh(&self, device: &Device, bytes: usize) -> Result<DeviceBuffer, Stop> {
        while self.idle_bytes() + bytes > self.room() && self.give_back() {}
        let outcome = loop {
            match device.allocate_if_free(bytes) {
                Err(Error::OutOfMemory) if self.give_back() => {}
                Err(Error::OutOfMemory) => break device.allocate(bytes),
                outcome => break outcome,
            }
        };
        outcome.map_err(|error| match error {
            Error::OutOfMemory => Stop::NeedsCpu(CpuReason::OperatorMemory),
            other => other.into(),
        })
    }

    pub fn idle_bytes(&self) -> usize {
        self.state.lock().idle_bytes
    }

    /// Between fragments, idle blocks keep at most a third of the limit from the cache.
    pub fn trim(&self) {
        self.trim_to(self.limit / 3);
    }

    pub fn trim_to(&self, idle_bytes: usize) {
        while self.idle_bytes() > idle_bytes && self.give_back() {}
    }
}

impl Yielding for Heap {
    fn give_back(&self) -> bool {
        let mut state = self.state.lock();
        let oldest = state.idle.pop_front().inspect(|oldest| state.idle_bytes -= oldest.size());
        drop(state);
        oldest.is_some()
    }
}

impl Block {
    pub fn address(&self) -> Ptr {
        self.buffer.as_ref().map_or(Ptr::NULL, |buffer| Ptr(buffer.address()))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.heap.state.lock();
        state.used -= self.buffer.as_ref().map_or(0, DeviceBuffer::size);
        if let Some(buffer) = self.buffer.take_if(|_| !self.heap.is_exact) {
            state.idle_bytes += buffer.size();
            state.idle.push_back(buffer);
        }
    }
}
