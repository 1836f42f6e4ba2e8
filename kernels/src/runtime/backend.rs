//! The little that lanes need from CUDA, so that tests can put the emulator in its place.

use std::ffi::c_void;
use std::time::Instant;

use crate::Result;
use crate::abi::Ptr;

/// A kernel's entry point, valid while its module lives.
#[derive(Debug, Clone, Copy)]
pub struct Function(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NvcompFormat {
    Zstd,
    Gzip,
}

/// Arrays on the device with an element for each page, which is a `u64` in all but the last.
pub struct NvcompBatch {
    pub format: NvcompFormat,
    pub pages: usize,
    pub inputs: Ptr,
    pub input_sizes: Ptr,
    pub outputs: Ptr,
    pub output_sizes: Ptr,
    /// Receives how much each page held.
    pub written: Ptr,
    /// Receives a `u32` that is 0 where all went well.
    pub statuses: Ptr,
    /// As large as [`Stream::nvcomp_scratch_bytes`] asks for.
    pub scratch: Ptr,
    pub scratch_bytes: usize,
}

pub trait Backend: Send + Sync {
    fn has_nvcomp(&self) -> bool;

    /// Aligned to 16 bytes or more.
    fn allocate(&self, bytes: usize) -> Result<Ptr>;

    /// # Safety
    /// `memory` came from `allocate(bytes)`, and no queued work uses it.
    unsafe fn free(&self, memory: Ptr, bytes: usize);

    fn compile(&self, code: &str) -> Result<Box<dyn Module>>;

    /// A stream with this much pinned host memory, which starts on a page.
    fn stream(&self, pinned_bytes: usize) -> Result<Box<dyn Stream>>;
}

pub trait Module: Send + Sync {
    fn function(&self, name: &str) -> Result<Function>;
}

/// A queue of work that the device does in order, some time after it is queued.
pub trait Stream: Send {
    /// Makes the stream usable from the calling thread.
    fn attach(&self) -> Result<()>;

    fn pinned(&self) -> *mut u8;

    /// # Safety
    /// `from` lies in the pinned memory, and stays unchanged until the copy is done. `to` has room.
    unsafe fn upload(&self, to: Ptr, from: &[u8]) -> Result<()>;

    /// # Safety
    /// `to` lies in the pinned memory, and is not read until the copy is done. `from` is as long.
    unsafe fn download(&self, to: &mut [u8], from: Ptr) -> Result<()>;

    /// # Safety
    /// `args` points to the kernel's argument struct, whose pointers are valid for what the kernel does.
    unsafe fn launch(&self, function: Function, blocks: u32, args: *const c_void) -> Result<()>;

    /// For this many pages, of which the largest and all together have these sizes when decompressed.
    fn nvcomp_scratch_bytes(&self, format: NvcompFormat, pages: usize, largest: usize, total: usize) -> Result<usize>;

    /// # Safety
    /// The batch is as [`NvcompBatch`] says.
    unsafe fn call_nvcomp(&self, batch: &NvcompBatch) -> Result<()>;

    /// Sets one of two fences after the work queued so far.
    fn set_fence(&self, fence: usize) -> Result<()>;

    fn wait_for_fence(&self, fence: usize) -> Result<()>;

    fn wait(&self) -> Result<()>;

    /// Forgets earlier stamps, and sets the device's clock by the host's.
    fn start_clock(&mut self) -> Result<()>;

    /// Notes when the device gets this far.
    fn stamp(&mut self) -> Result<()>;

    /// The stamps since the clock started, all of which the device has passed.
    fn take_stamps(&mut self) -> Result<Vec<Instant>>;
}
