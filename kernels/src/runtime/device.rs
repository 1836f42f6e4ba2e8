//! A GPU with its kernels loaded.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::backend::{Backend, DirectFile, Function, Module};
use super::driver::{Cuda, GpuInfo};
use super::fixed::FixedKernels;
use crate::abi::Ptr;
use crate::source::{Demand, QueryStep};
use crate::{Error, Result, source};

/// Query shapes kept compiled. One more empties the cache.
const MAX_QUERY_KERNELS: usize = 1024;

type Compilation = OnceLock<Result<Arc<QueryKernel>>>;

/// A holder of memory that it can do without.
pub trait Yielding: Send + Sync {
    /// Frees some of it. False if there was none.
    fn give_back(&self) -> bool;
}

pub(crate) type Holders = Arc<Mutex<Vec<Weak<dyn Yielding>>>>;

/// By ordinal. Several pipelines of one process may each open the same GPU.
static HOLDERS: Mutex<BTreeMap<usize, Holders>> = Mutex::new(BTreeMap::new());

pub struct Device {
    fixed: FixedKernels,
    queries: Mutex<HashMap<(QueryStep, String), Arc<Compilation>>>,
    yielding: Holders,
    pub(crate) backend: Arc<dyn Backend>,
}

/// A kernel generated for one query shape.
pub struct QueryKernel {
    pub(crate) name: &'static str,
    pub(crate) function: Function,
    _module: Box<dyn Module>,
}

impl Device {
    /// Creates a context and compiles the common kernels.
    pub fn open(gpu: &GpuInfo) -> Result<Arc<Self>> {
        let holders = HOLDERS.lock().entry(gpu.ordinal).or_default().clone();
        Self::on(Arc::new(Cuda::new(gpu)), holders)
    }

    pub(crate) fn on(backend: Arc<dyn Backend>, yielding: Holders) -> Result<Arc<Self>> {
        let fixed = FixedKernels::new();
        fixed.compile(&*backend, Demand::Common)?;
        Ok(Arc::new(Self { fixed, queries: Mutex::default(), yielding, backend }))
    }

    /// Otherwise each is compiled when it is first launched.
    pub fn compile_rare_kernels(&self) -> Result<()> {
        self.fixed.compile(&*self.backend, Demand::Rare)
    }

    pub(crate) fn fixed_kernel(&self, name: &'static str) -> Result<Function> {
        self.fixed.function(&*self.backend, name).map_err(|cause| Error::Missing(name, cause.into()))
    }

    /// False once an error has ruined the context, and every call fails.
    pub fn is_sound(&self) -> bool {
        self.backend.stream(1).and_then(|stream| stream.wait()).is_ok()
    }

    /// Compiles one step of generated code, once however many threads ask at the same time.
    pub fn query_kernel(&self, step: QueryStep, generated: &str) -> Result<Arc<QueryKernel>> {
        let entry = {
            let (mut queries, key) = (self.queries.lock(), (step, generated.to_owned()));
            if queries.len() == MAX_QUERY_KERNELS && !queries.contains_key(&key) {
                queries.clear();
            }
            queries.entry(key).or_default().clone()
        };
        let compile = || {
            let (code, name) = (source::query(step, generated), step.kernel_name());
            let module = self.with_room(|| self.backend.compile(&code))?;
            Ok(Arc::new(QueryKernel { name, function: module.function(name)?, _module: module }))
        };
        let kernel = entry.get_or_init(compile).clone();
        if let Err(Error::OutOfMemory) = kernel {
            self.queries.lock().remove(&(step, generated.to_owned()));
        }
        kernel
    }

    /// `None` if [`Self::query_kernel`] has not been asked for it, and otherwise whether that would return at once.
    pub fn query_kernel_state(&self, step: QueryStep, generated: &str) -> Option<bool> {
        self.queries.lock().get(&(step, generated.to_owned())).map(|entry| entry.get().is_some())
    }

    /// Memory outside any lane's pool.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        self.with_room(|| self.allocate_if_free(bytes))
    }

    /// The same, without taking memory back from anyone.
    pub fn allocate_if_free(&self, bytes: usize) -> Result<DeviceBuffer> {
        let address = self.backend.allocate(whole_words(bytes))?;
        Ok(DeviceBuffer { address, bytes, backend: self.backend.clone() })
    }

    /// The bytes that no process has taken, and the bytes in all.
    pub fn free_and_total(&self) -> Result<(usize, usize)> {
        self.backend.free_and_total()
    }

    /// Waits for all work that the process has queued on it so far, other libraries' too.
    pub fn wait_for_all(&self) -> Result<()> {
        self.backend.wait_for_all()
    }

    /// For GPUDirect Storage. The file is open with `O_DIRECT`, and without `O_NONBLOCK`.
    pub fn register(&self, file: File) -> Result<Box<dyn DirectFile>> {
        self.backend.register(file)
    }

    /// From now on, whatever finds the GPU full takes memory back from this holder.
    pub fn take_back_from(&self, holder: Weak<dyn Yielding>) {
        let mut holders = self.yielding.lock();
        holders.retain(|other| other.strong_count() > 0);
        holders.push(holder);
    }

    /// Tries again for as long as memory is short and a holder gives some back.
    pub(crate) fn with_room<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let outcome = attempt();
            let holders = || Vec::from_iter(self.yielding.lock().iter().filter_map(Weak::upgrade));
            if !matches!(outcome, Err(Error::OutOfMemory)) || !holders().iter().any(|holder| holder.give_back()) {
                return outcome;
            }
        }
    }
}

/// Kernels load aligned words, so an allocation ends on one.
fn whole_words(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(4)
}

/// GPU memory in the device's primary CUDA context. Dropping it frees it.
pub struct DeviceBuffer {
    address: Ptr,
    bytes: usize,
    backend: Arc<dyn Backend>,
}

impl DeviceBuffer {
    /// The `CUdeviceptr`.
    pub fn address(&self) -> u64 {
        self.address.0
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.bytes
    }
}

impl std::fmt::Debug for DeviceBuffer {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} bytes at {:#x}", self.bytes, self.address.0)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner, and a lane waits before it lets go of a buffer.
        unsafe { self.backend.free(self.address, whole_words(self.bytes)) }
    }
}
