//! Starts this process's workers.

use std::sync::Arc;

use anyhow::Result;
use pagescan_worker::internal::{DataFolder, Gpu, Worker};
use pagescan_worker::{DeviceChoice, Settings};

/// The GPUs that workers can take in turn, and at least 1.
pub fn gpu_count(settings: &Settings) -> usize {
    match settings.device {
        DeviceChoice::Cpu => 1,
        _ => pagescan_kernels::gpus().map_or(1, |gpus| gpus.len().max(1)),
    }
}

/// A worker for each of `urls`.
pub fn start(folder: &DataFolder, settings: &Settings, urls: Vec<Option<String>>) -> Result<Vec<Arc<Worker>>> {
    let gpus = gpu_count(settings);
    let sharers = urls.len().div_ceil(gpus);
    let worker = |(at, url): (usize, Option<String>)| {
        let mut settings = settings.clone();
        settings.gpu = at % gpus;
        Ok(Arc::new(Worker::new(folder.clone(), settings, url, |settings| Gpu::find(settings, sharers))?))
    };
    urls.into_iter().enumerate().map(worker).collect()
}
