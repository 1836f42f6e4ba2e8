//! A GPU with its kernels loaded.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::backend::{Backend, Function, Module};
use super::driver::{Cuda, GpuInfo};
use super::fixed::FixedKernels;
use crate::abi::Ptr;
use crate::source::{Demand, QueryStep};
use crate::{Error, Result, source};

/// Query shapes kept compiled. One more empties the cache.
const MAX_QUERY_KERNELS: usize = 1024;

type Compilation = OnceLock<Result<Arc<QueryKernel>>>;

pub struct Device {
    fixed: FixedKernels,
    queries: Mutex<HashMap<(QueryStep, String), Arc<Compilation>>>,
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
        Self::on(Arc::new(Cuda::new(gpu)))
    }

    pub(crate) fn on(backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        let fixed = FixedKernels::new();
        fixed.compile(&*backend, Demand::Common)?;
        Ok(Arc::new(Self { fixed, queries: Mutex::default(), backend }))
    }

    /// Otherwise each is compiled when it is first launched.
    pub fn compile_rare_kernels(&self) -> Result<()> {
        self.fixed.compile(&*self.backend, Demand::Rare)
    }

    pub(crate) fn fixed_kernel(&self, name: &'static str) -> Result<Function> {
        self.fixed.function(&*self.backend, name).map_err(|cause| Error::Missing(name, cause.into()))
    }

    pub fn has_nvcomp(&self) -> bool {
        self.backend.has_nvcomp()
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
            let (module, name) = (self.backend.compile(&source::query(step, generated))?, step.kernel_name());
            Ok(Arc::new(QueryKernel { name, function: module.function(name)?, _module: module }))
        };
        entry.get_or_init(compile).clone()
    }

    /// Memory outside any lane's pool.
    pub fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        let address = self.backend.allocate(whole_words(bytes))?;
        Ok(DeviceBuffer { address, bytes, backend: self.backend.clone() })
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
