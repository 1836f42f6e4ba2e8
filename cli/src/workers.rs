//! Starts this process's workers.

use std::sync::Arc;

use anyhow::{Context, Result};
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

/// One worker with a pipeline for each of `chosen`, or else for each GPU.
pub fn with_pipelines(folder: &DataFolder, settings: &Settings, chosen: &[usize]) -> Result<Worker> {
    let (mut settings, mut gpus) = (settings.clone(), Vec::from_iter(0..gpu_count(settings)));
    if !chosen.is_empty() && settings.device != DeviceChoice::Cpu {
        gpus = chosen.to_vec();
        // A GPU that is asked for by name must be there, also under `auto`.
        for &gpu in chosen {
            settings.gpu = gpu;
            Gpu::find(&settings, 1).context("--gpus")?;
        }
    }
    let find = |settings: &Settings| Gpu::find(settings, gpus.iter().filter(|&&gpu| gpu == settings.gpu).count());
    settings.gpu = gpus[0];
    let first = Worker::new(folder.clone(), settings, None, find)?;
    Ok(gpus[1..].iter().try_fold(first, |worker, &gpu| worker.with_pipeline(gpu, find))?)
}

/// One for each pipeline that has a GPU.
pub fn gpu_names(worker: &Worker) -> Vec<String> {
    let name = |ordinal: usize| Some(format!("{ordinal}: {}", pagescan_kernels::gpus().ok()?.get(ordinal)?.name));
    worker.gpus().into_iter().filter_map(name).collect()
}
