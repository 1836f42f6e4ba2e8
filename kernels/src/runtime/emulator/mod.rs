//! A backend that compiles the kernels' source with the host's C++ compiler, and runs it as fibers.
//!
//! `shim.h` gives that source what CUDA would: threads, barriers, shared memory and warp operations.

mod cache;
mod compile;

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use libloading::Library;

use super::backend::{Backend, DirectFile, Function, Module, Stream};
use crate::abi::Ptr;
use crate::{Device, Error, Result, source};

/// The order in which a block's threads run between barriers.
#[derive(Debug, Clone, Copy)]
pub enum Schedule {
    Forward,
    Backward,
    /// Forward, backward and a newly seeded order, in turn from launch to launch.
    Mixed,
}

/// What a broken GPU does whenever it is waited for.
#[derive(Debug, Clone, Copy)]
pub enum Failure {
    StickyError,
    Hang,
}

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub schedule: Schedule,
    /// Everything that it compiles must also compile with NVRTC for each of these.
    pub architectures: &'static [u32],
    /// Allocations fail beyond this.
    pub memory_bytes: usize,
    /// Sets in after this many launches.
    pub failure: Option<(Failure, u64)>,
    /// The module with this kernel does not load.
    pub missing: Option<&'static str>,
    /// As cuFile does on some machines.
    pub refuses_files: bool,
    /// Builds with AddressSanitizer, whose library the process must have started with.
    pub sanitized: bool,
    /// Counts the modules that a GPU would have had to compile, whether or not the emulator has built them before.
    pub compilations: Option<&'static AtomicU64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            schedule: Schedule::Mixed,
            architectures: &[],
            memory_bytes: 16 << 30,
            failure: None,
            missing: None,
            refuses_files: false,
            sanitized: false,
            compilations: None,
        }
    }
}

pub fn device(options: Options) -> Result<Arc<Device>> {
    Device::on(Arc::new(Emulator { options, launches: Arc::default(), allocated: 0.into() }), Arc::default())
}

struct Emulator {
    options: Options,
    launches: Arc<AtomicU64>,
    allocated: AtomicUsize,
}

/// New memory holds this, so that reading what nothing wrote gives a wrong answer.
const POISON: u8 = 0xa5;

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), 16).expect("sizes are bounded by a lane's pool")
}

/// Direct reads need whole pages.
fn pinned_layout(bytes: usize) -> Layout {
    layout(bytes).align_to(4096).expect("it is a power of two")
}

impl Backend for Emulator {
    fn allocate(&self, bytes: usize) -> Result<Ptr> {
        let within = |allocated: usize| allocated.checked_add(bytes).filter(|&all| all <= self.options.memory_bytes);
        self.allocated.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map_err(|_| Error::OutOfMemory)?;
        // SAFETY: the layout is not empty, and the write stays within it.
        unsafe {
            let memory = alloc(layout(bytes));
            assert!(!memory.is_null(), "out of memory");
            memory.write_bytes(POISON, bytes);
            Ok(Ptr(memory as u64))
        }
    }

    unsafe fn free(&self, memory: Ptr, bytes: usize) {
        self.allocated.fetch_sub(bytes, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { dealloc(memory.0 as *mut u8, layout(bytes)) }
    }

    fn free_and_total(&self) -> Result<(usize, usize)> {
        Ok((self.options.memory_bytes - self.allocated.load(Ordering::Relaxed), self.options.memory_bytes))
    }

    fn compile(&self, code: &str) -> Result<Box<dyn Module>> {
        if let Some(count) = self.options.compilations {
            count.fetch_add(1, Ordering::Relaxed);
        }
        if source::kernel_names(code).any(|name| Some(name) == self.options.missing) {
            return Err(Error::Cuda("CUDA_ERROR_OUT_OF_MEMORY".to_owned()));
        }
        for &architecture in self.options.architectures {
            compile::check_with_nvrtc(code, architecture)?;
        }
        Ok(Box::new(compile::for_host(code, self.options.sanitized)?))
    }

    fn stream(&self, pinned_bytes: usize) -> Result<Box<dyn Stream>> {
        // SAFETY: the layout is not empty.
        let pinned = Ptr(unsafe { alloc_zeroed(pinned_layout(pinned_bytes)) } as u64);
        assert!(pinned != Ptr::NULL, "out of memory");
        let (options, launches) = (self.options, self.launches.clone());
        Ok(Box::new(Immediate { pinned, pinned_bytes, options, launches, stamps: Vec::new() }))
    }

    fn wait_for_all(&self) -> Result<()> {
        Ok(())
    }

    fn register(&self, file: File) -> Result<Box<dyn DirectFile>> {
        if self.options.refuses_files {
            Err(Error::CuFile("it refuses the file".to_owned()))
        } else {
            Ok(Box::new(file))
        }
    }
}

impl DirectFile for File {
    unsafe fn read(&self, to: Ptr, offset: u64, bytes: usize) -> std::io::Result<usize> {
        // cuFile takes any length, and `O_DIRECT` only whole blocks.
        let mut blocks = memmap2::MmapMut::map_anon(bytes.next_multiple_of(4096))?;
        let read = self.read_at(&mut blocks, offset)?.min(bytes);
        // SAFETY: the caller's promise.
        unsafe { blocks.as_ptr().copy_to(to.0 as *mut u8, read) };
        Ok(read)
    }
}

type Entry = unsafe extern "C" fn(args: *const c_void, blocks: u32, schedule: u64) -> bool;

impl Module for Arc<Library> {
    fn function(&self, name: &str) -> Result<Function> {
        // SAFETY: the shim's KERNEL macro gives every kernel this signature.
        let entry = unsafe { self.get::<Entry>(name) }.map_err(|error| Error::Compile(error.to_string()))?;
        Ok(Function(*entry as usize))
    }
}

/// A stream that does each piece of work as it is queued.
struct Immediate {
    pinned: Ptr,
    pinned_bytes: usize,
    options: Options,
    launches: Arc<AtomicU64>,
    stamps: Vec<Instant>,
}

impl Stream for Immediate {
    fn attach(&self) -> Result<()> {
        Ok(())
    }

    fn pinned(&self) -> *mut u8 {
        self.pinned.0 as *mut u8
    }

    unsafe fn upload(&self, to: Ptr, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { from.as_ptr().copy_to(to.0 as *mut u8, from.len()) };
        Ok(())
    }

    unsafe fn download(&self, to: &mut [u8], from: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { to.as_mut_ptr().copy_from(from.0 as *const u8, to.len()) };
        Ok(())
    }

    unsafe fn copy(&self, to: Ptr, from: Ptr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (to.0 as *mut u8).copy_from_nonoverlapping(from.0 as *const u8, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, function: Function, blocks: u32, args: *const c_void) -> Result<()> {
        let launch = self.launches.fetch_add(1, Ordering::Relaxed);
        let schedule = match self.options.schedule {
            Schedule::Forward => 0,
            Schedule::Backward => 1,
            Schedule::Mixed if launch % 3 < 2 => launch % 3,
            Schedule::Mixed => launch,
        };
        // SAFETY: `function` came from `Module::function`, and the arguments are the caller's promise.
        let together = unsafe { std::mem::transmute::<usize, Entry>(function.0)(args, blocks, schedule) };
        together.then_some(()).ok_or_else(|| Error::Cuda("a block's threads did not all reach a barrier".to_owned()))
    }

    fn start_clock(&mut self) -> Result<()> {
        self.stamps.clear();
        Ok(())
    }

    fn stamp(&mut self) -> Result<()> {
        self.stamps.push(Instant::now());
        Ok(())
    }

    fn take_stamps(&mut self) -> Result<Vec<Instant>> {
        Ok(std::mem::take(&mut self.stamps))
    }

    fn set_fence(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn wait_for_fence(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        match self.options.failure.filter(|&(_, after)| self.launches.load(Ordering::Relaxed) > after) {
            None => Ok(()),
            Some((Failure::StickyError, _)) => Err(Error::Cuda("CUDA_ERROR_ILLEGAL_ADDRESS".to_owned())),
            Some((Failure::Hang, _)) => loop {
                std::thread::park();
            },
        }
    }
}

impl Drop for Immediate {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout, and no work is ever pending.
        unsafe { dealloc(self.pinned.0 as *mut u8, pinned_layout(self.pinned_bytes)) }
    }
}
