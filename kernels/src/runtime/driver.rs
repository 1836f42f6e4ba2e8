//! The backend of a real GPU, through the CUDA driver.

use std::ffi::{CString, c_void};
use std::fs::File;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result, sys};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::backend::{Backend, DirectFile, Function, Module, Stream};
use super::{cufile, nvrtc};
use crate::abi::{Ptr, THREADS};
use crate::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug, Clone)]
pub struct GpuInfo {
    pub ordinal: usize,
    pub name: String,
    /// 90 for `sm_90`.
    pub architecture: u32,
    pub memory_bytes: usize,
}

/// The newest CUDA version that the driver supports.
pub fn driver_version() -> Result<(i32, i32)> {
    // SAFETY: this only tries to load the driver. cudarc would panic in any other call if it is absent.
    static PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    if !*PRESENT {
        return Err(Error::NoDriver);
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok((version / 1000, version % 1000 / 10))
}

/// The visible GPUs. No context is created.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    use sys::CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    driver_version()?;
    match result::init() {
        Err(error) if error.0 == sys::CUresult::CUDA_ERROR_NO_DEVICE => return Ok(Vec::new()),
        other => other?,
    }
    let describe = |ordinal: i32| {
        let device = result::device::get(ordinal)?;
        // SAFETY: `device` has just come from the driver.
        let (major, minor, memory_bytes) = unsafe {
            let attribute = |attribute| result::device::get_attribute(device, attribute);
            (attribute(MAJOR)?, attribute(MINOR)?, result::device::total_mem(device)?)
        };
        let name = result::device::get_name(device)?;
        Ok(GpuInfo { ordinal: ordinal as usize, name, architecture: (major * 10 + minor) as u32, memory_bytes })
    };
    (0..result::device::get_count()?).map(describe).collect()
}

pub struct Cuda {
    gpu: GpuInfo,
    /// The first module to be compiled creates it, while the others are still being compiled.
    context: OnceLock<Result<Arc<CudaContext>>>,
}

impl Cuda {
    pub fn new(gpu: &GpuInfo) -> Self {
        Self { gpu: gpu.clone(), context: OnceLock::new() }
    }

    /// Makes the context the calling thread's.
    fn bind(&self) -> Result<&Arc<CudaContext>> {
        let context = self.context.get_or_init(|| Ok(CudaContext::new(self.gpu.ordinal)?));
        let context = context.as_ref().map_err(Error::clone)?;
        context.bind_to_thread()?;
        Ok(context)
    }
}

impl Backend for Cuda {
    fn allocate(&self, bytes: usize) -> Result<Ptr> {
        self.bind()?;
        // SAFETY: the memory is uninitialised, and only kernels and copies will see it.
        Ok(Ptr(unsafe { result::malloc_sync(bytes) }?))
    }

    unsafe fn free(&self, memory: Ptr, _: usize) {
        // SAFETY: the caller's promise. A failure means a dead context, whose memory is gone anyway.
        _ = self.bind().map(|_| unsafe { result::free_sync(memory.0) });
    }

    fn free_and_total(&self) -> Result<(usize, usize)> {
        self.bind()?;
        Ok(result::mem_get_info()?)
    }

    fn compile(&self, code: &str) -> Result<Box<dyn Module>> {
        let cubin = nvrtc::compile(code, self.gpu.architecture)?;
        let context = self.bind()?.clone();
        // SAFETY: the image is a whole CUBIN from NVRTC.
        let handle = unsafe { result::module::load_data(cubin.as_ptr().cast()) }?;
        Ok(Box::new(CudaModule { context, handle: handle as usize }))
    }

    fn stream(&self, pinned_bytes: usize) -> Result<Box<dyn Stream>> {
        let context = self.bind()?;
        let stream = context.new_stream()?;
        // A thread that waits sleeps, since there are more lanes than cores and reading needs them all.
        let fence = || context.new_event(Some(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC));
        let fences = [fence()?, fence()?, fence()?];
        // The driver's own pinned memory has small pages, and filling it would miss the TLB all the time.
        let pinned = MmapRaw::from(
            MmapMut::map_anon(pinned_bytes.next_multiple_of(HUGE_PAGE))
                .map_err(|error| Error::Cuda(error.to_string()))?,
        );
        _ = pinned.advise(Advice::HugePage);
        // SAFETY: the mapping outlives its registration.
        unsafe { sys::cuMemHostRegister_v2(pinned.as_mut_ptr().cast(), pinned.len(), 0) }.result()?;
        Ok(Box::new(CudaQueue { stream, fences, pinned, clock: Instant::now(), stamps: Vec::new() }))
    }

    fn wait_for_all(&self) -> Result<()> {
        let context = self.bind()?;
        // Unlike a wait for the context itself, this sleeps.
        let event = context.new_event(Some(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC))?;
        // SAFETY: the event is of this context, and both are live.
        unsafe { sys::cuCtxRecordEvent(context.cu_ctx(), event.cu_event()) }.result()?;
        Ok(event.synchronize()?)
    }

    fn register(&self, file: File) -> Result<Box<dyn DirectFile>> {
        self.bind()?;
        Ok(Box::new(cufile::Registered::new(file)?))
    }
}

struct CudaModule {
    context: Arc<CudaContext>,
    handle: usize,
}

impl Module for CudaModule {
    fn function(&self, name: &str) -> Result<Function> {
        let name = CString::new(name).map_err(|error| Error::Compile(error.to_string()))?;
        self.context.bind_to_thread()?;
        // SAFETY: the module is loaded until `self` is dropped.
        Ok(Function(unsafe { result::module::get_function(self.handle as sys::CUmodule, name) }? as usize))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: a lane keeps the modules that it launched until it has waited for them.
        let unload = |()| unsafe { result::module::unload(self.handle as sys::CUmodule) };
        _ = self.context.bind_to_thread().and_then(unload);
    }
}

/// The fence that a wait for all work uses.
const LAST_FENCE: usize = 2;

struct CudaQueue {
    stream: Arc<CudaStream>,
    fences: [CudaEvent; 3],
    pinned: MmapRaw,
    /// When the device passed the first of the stamps.
    clock: Instant,
    stamps: Vec<CudaEvent>,
}

impl Stream for CudaQueue {
    fn attach(&self) -> Result<()> {
        Ok(self.stream.context().bind_to_thread()?)
    }

    fn pinned(&self) -> *mut u8 {
        self.pinned.as_mut_ptr()
    }

    unsafe fn upload(&self, to: Ptr, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { result::memcpy_htod_async(to.0, from, self.stream.cu_stream()) }?)
    }

    unsafe fn download(&self, to: &mut [u8], from: Ptr) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { result::memcpy_dtoh_async(to, from.0, self.stream.cu_stream()) }?)
    }

    unsafe fn copy(&self, to: Ptr, from: Ptr, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { result::memcpy_dtod_async(to.0, from.0, bytes, self.stream.cu_stream()) }?)
    }

    unsafe fn launch(&self, function: Function, blocks: u32, args: *const c_void) -> Result<()> {
        let (function, stream) = (function.0 as sys::CUfunction, self.stream.cu_stream());
        // SAFETY: the caller's promise. The driver copies the argument before it returns.
        Ok(unsafe { result::launch_kernel(function, (blocks, 1, 1), (THREADS, 1, 1), 0, stream, &mut [args as _]) }?)
    }

    fn set_fence(&self, fence: usize) -> Result<()> {
        Ok(self.fences[fence].record(&self.stream)?)
    }

    fn wait_for_fence(&self, fence: usize) -> Result<()> {
        Ok(self.fences[fence].synchronize()?)
    }

    fn wait(&self) -> Result<()> {
        self.set_fence(LAST_FENCE)?;
        self.wait_for_fence(LAST_FENCE)
    }

    fn spin(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }

    fn start_clock(&mut self) -> Result<()> {
        self.stamps.clear();
        self.stamp()?;
        self.stream.synchronize()?;
        self.clock = Instant::now();
        Ok(())
    }

    fn stamp(&mut self) -> Result<()> {
        self.stamps.push(self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))?);
        Ok(())
    }

    fn take_stamps(&mut self) -> Result<Vec<Instant>> {
        let stamps = std::mem::take(&mut self.stamps);
        let time = |stamp| Ok(self.clock + Duration::from_secs_f32(stamps[0].elapsed_ms(stamp)?.max(0.0) / 1e3));
        stamps.iter().skip(1).map(time).collect()
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        _ = self.wait();
        // SAFETY: the memory was registered, and every copy has ended.
        _ = unsafe { sys::cuMemHostUnregister(self.pinned.as_mut_ptr().cast()) };
    }
}
