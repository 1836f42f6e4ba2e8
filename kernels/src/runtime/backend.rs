//! The little that lanes need from CUDA, so that tests can put the emulator in its place.

use std::ffi::c_void;
use std::fs::File;
use std::time::Instant;

use crate::Result;
use crate::abi::Ptr;

/// A kernel's entry point, valid while its module lives.
#[derive(Debug, Clone, Copy)]
pub struct Function(pub usize);

pub trait Backend: Send + Sync {
    /// Aligned to 16 bytes or more.
    fn allocate(&self, bytes: usize) -> Result<Ptr>;

    /// # Safety
    /// `memory` came from `allocate(bytes)`, and no queued work uses it.
    unsafe fn free(&self, memory: Ptr, bytes: usize);

    /// The bytes that no process has taken, and the bytes in all.
    fn free_and_total(&self) -> Result<(usize, usize)>;

    fn compile(&self, code: &str) -> Result<Box<dyn Module>>;

    /// A stream with this much pinned host memory, which starts on a page.
    fn stream(&self, pinned_bytes: usize) -> Result<Box<dyn Stream>>;

    /// Waits for all work that the process has queued on the device so far, other libraries' too.
    fn wait_for_all(&self) -> Result<()>;

    /// The file is open with `O_DIRECT`, and without `O_NONBLOCK`.
    fn register(&self, file: File) -> Result<Box<dyn DirectFile>>;
}

/// A file that can be read straight into the device's memory.
pub trait DirectFile: Send + Sync {
    /// Returns how many bytes came, which may be fewer. They are there by then.
    ///
    /// # Safety
    /// `to` has room, no queued work uses it, and the calling thread has a stream attached.
    unsafe fn read(&self, to: Ptr, offset: u64, bytes: usize) -> std::io::Result<usize>;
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
    /// Both are this long, and do not overlap.
    unsafe fn copy(&self, to: Ptr, from: Ptr, bytes: usize) -> Result<()>;

    /// # Safety
    /// `args` points to the kernel's argument struct, whose pointers are valid for what the kernel does.
    unsafe fn launch(&self, function: Function, blocks: u32, args: *const c_void) -> Result<()>;

    /// Sets one of two fences after the work queued so far.
    fn set_fence(&self, fence: usize) -> Result<()>;

    fn wait_for_fence(&self, fence: usize) -> Result<()>;

    fn wait(&self) -> Result<()>;

    /// The same without sleeping, which takes a core and ends sooner.
    fn spin(&self) -> Result<()> {
        self.wait()
    }

    /// Forgets earlier stamps, and sets the device's clock by the host's.
    fn start_clock(&mut self) -> Result<()>;

    /// Notes when the device gets this far.
    fn stamp(&mut self) -> Result<()>;

    /// The stamps since the clock started, all of which the device has passed.
    fn take_stamps(&mut self) -> Result<Vec<Instant>>;
}
