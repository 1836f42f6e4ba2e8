//! One of a worker's pipelines, and the choice of a device for a piece of work.

use std::sync::Arc;

use pagescan_protocol::health::GpuHealth;
use pagescan_protocol::work::{Output, ScanSpec};

use crate::gpu::Gpu;
use crate::metadata::cache::Store;
use crate::runtime::pool::{Pool, cores};
use crate::storage::local::folder::DataFolder;
use crate::task::slice::{Target, decoded_bytes};
use crate::{DeviceChoice, Error, ErrorKind, Result, Settings};

/// Under `auto`, less than this many stored bytes stay on the CPU.
const WORTH_A_GPU: u64 = 64 << 20;
/// The same while the GPU has yet to start, which takes about a second.
const WORTH_STARTING_A_GPU: u64 = 2 << 30;

/// The least and most stored bytes in a task. Between them it is a share of the work that is left, so that
/// all threads finish together.
const GPU_TASK_BYTES: (u64, u64) = (16 << 20, 64 << 20);
const CPU_TASK_BYTES: (u64, u64) = (1 << 20, 8 << 20);
const CPU_TASK_MEMORY: u64 = 128 << 20;
/// A row's share of a hash table, and its group's number.
const GROUPING_BYTES: u64 = 16;

pub struct Engine {
    pub settings: Settings,
    pub store: Arc<Store>,
    /// Its own threads keep a lookup's planning from waiting behind a scan's decoding.
    pub metadata_pool: Arc<Pool>,
    pub cpu_pool: Arc<Pool>,
    /// Or why there is none.
    gpu: Result<Gpu, &'static str>,
}

impl Engine {
    /// `gpu` is called unless the settings ask for the CPU.
    pub fn new(folder: DataFolder, settings: Settings, gpu: impl FnOnce(&Settings) -> Result<Gpu>) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            gpu: Self::choose_gpu(&settings, gpu)?,
            store: Arc::new(Store::new(folder, settings.clone())),
            settings,
            metadata_pool: Arc::new(Pool::new("metadata", cores())?),
            cpu_pool: Arc::new(Pool::new("decode", cores())?),
        })
    }

    /// A pipeline on this GPU that shares the caches and the CPU's threads.
    pub fn beside(&self, ordinal: usize, gpu: impl FnOnce(&Settings) -> Result<Gpu>) -> Result<Self> {
        let settings = Settings { gpu: ordinal, ..self.settings.clone() };
        Ok(Self {
            gpu: Self::choose_gpu(&settings, gpu)?,
            store: self.store.clone(),
            settings,
            metadata_pool: self.metadata_pool.clone(),
            cpu_pool: self.cpu_pool.clone(),
        })
    }

    fn choose_gpu(
        settings: &Settings,
        gpu: impl FnOnce(&Settings) -> Result<Gpu>,
    ) -> Result<Result<Gpu, &'static str>> {
        Ok(match settings.device {
            DeviceChoice::Cpu => Err("device is cpu"),
            DeviceChoice::Auto => gpu(settings).map_err(|error| {
                tracing::info!("decoding on the CPU: {error}");
                "no usable GPU"
            }),
            DeviceChoice::Gpu => {
                let started = gpu(settings).and_then(|gpu| gpu.device().map(drop).map(|()| gpu));
                let advice = "`pagescan doctor` shows what is missing, and --device cpu needs none of it";
                Ok(started
                    .map_err(|error| Error::new(ErrorKind::Device, format!("no usable GPU: {error}. {advice}")))?)
            }
        })
    }

    pub fn gpu(&self) -> Result<&Gpu, &'static str> {
        let gpu = self.gpu.as_ref().map_err(|reason| *reason)?;
        gpu.health.check().map(|()| gpu)
    }

    pub fn gpu_health(&self) -> Option<GpuHealth> {
        let name = self.gpu.as_ref().ok()?.name().to_owned();
        Some(GpuHealth { ordinal: self.settings.gpu, name, lost: self.has_lost_its_gpu() })
    }

    pub fn has_lost_its_gpu(&self) -> bool {
        self.gpu.as_ref().is_ok_and(|gpu| gpu.health.check().is_err())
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

    /// How large a task should be, with this many of the scan's stored bytes to go.
    pub fn target(&self, gpu: Option<&Gpu>, spec: &ScanSpec, bytes: u64) -> Target {
        let (shares, (least, most), memory_bytes) = match gpu {
            Some(gpu) => (gpu.pool.threads(), GPU_TASK_BYTES, gpu.lane_bytes()),
            None => (2 * self.cpu_pool.threads(), CPU_TASK_BYTES, CPU_TASK_MEMORY),
        };
        let grouping = matches!(&spec.output, Output::Aggregates(aggregation) if !aggregation.keys.is_empty());
        Target {
            stored_bytes: (bytes / shares as u64).clamp(least, most),
            memory_bytes,
            row_bytes: decoded_bytes(spec, spec.filter_columns())
                + decoded_bytes(spec, spec.output_columns())
                + if grouping { GROUPING_BYTES } else { 0 },
            zstd_scratch: gpu.is_some(),
        }
    }
}
