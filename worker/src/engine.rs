//! What a worker owns, and the choice of a device for a piece of work.

use crate::files::folder::DataFolder;
use crate::files::store::Store;
use crate::gpu::Gpu;
use crate::pool::{Pool, cores};
use crate::slice::Target;
use crate::{DeviceChoice, Error, ErrorKind, Result, Settings};

/// Under `auto`, less than this many stored bytes stay on the CPU.
const WORTH_A_GPU: u64 = 16 << 20;
/// The same while the GPU has yet to start, which takes about a second.
const WORTH_STARTING_A_GPU: u64 = 2 << 30;

/// The least and most stored bytes in a task. Between them, every thread gets two tasks.
const GPU_TASK_BYTES: (u64, u64) = (4 << 20, 32 << 20);
const CPU_TASK_BYTES: (u64, u64) = (1 << 20, 8 << 20);
const CPU_TASK_MEMORY: u64 = 128 << 20;

pub struct Engine {
    pub settings: Settings,
    pub store: Store,
    /// Its own threads keep a lookup's planning from waiting behind a scan's decoding.
    pub metadata_pool: Pool,
    pub cpu_pool: Pool,
    /// Or why there is none.
    gpu: Result<Gpu, &'static str>,
}

impl Engine {
    /// `gpu` is called unless the settings ask for the CPU.
    pub fn new(folder: DataFolder, settings: Settings, gpu: impl FnOnce(&Settings) -> Result<Gpu>) -> Result<Self> {
        settings.check()?;
        let gpu = match settings.device {
            DeviceChoice::Cpu => Err("device is cpu"),
            DeviceChoice::Auto => gpu(&settings).map_err(|error| {
                tracing::info!("decoding on the CPU: {error}");
                "no usable GPU"
            }),
            DeviceChoice::Gpu => {
                let started = gpu(&settings).and_then(|gpu| gpu.device().map(drop).map(|()| gpu));
                let advice = "`pagescan doctor` shows what is missing, and --device cpu needs none of it";
                Ok(started
                    .map_err(|error| Error::new(ErrorKind::Device, format!("no usable GPU: {error}. {advice}")))?)
            }
        };
        let store = Store::new(folder, settings.clone());
        Ok(Self {
            settings,
            store,
            metadata_pool: Pool::new("metadata", cores())?,
            cpu_pool: Pool::new("decode", cores())?,
            gpu,
        })
    }

    pub fn gpu(&self) -> Result<&Gpu, &'static str> {
        self.gpu.as_ref().map_err(|reason| *reason)
    }

    /// The GPU if it should take work of this many stored bytes, or else the reason.
    pub fn gpu_for(&self, bytes: u64) -> Result<&Gpu, &'static str> {
        let gpu = self.gpu()?;
        let enough = if gpu.is_started() { WORTH_A_GPU } else { WORTH_STARTING_A_GPU };
        if self.settings.device == DeviceChoice::Auto && bytes < enough {
            Err("too little work for a GPU")
        } else {
            Ok(gpu)
        }
    }

    /// How large a task should be, out of work of this many stored bytes.
    pub fn target(&self, gpu: Option<&Gpu>, bytes: u64) -> Target {
        let (pool, (least, most), memory_bytes) = match gpu {
            Some(gpu) => (&gpu.pool, GPU_TASK_BYTES, gpu.lane_bytes()),
            None => (&self.cpu_pool, CPU_TASK_BYTES, CPU_TASK_MEMORY),
        };
        Target { stored_bytes: (bytes / (2 * pool.threads() as u64)).clamp(least, most), memory_bytes }
    }
}
