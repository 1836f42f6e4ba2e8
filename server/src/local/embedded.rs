//! pagescan inside another program. No port is opened, and paths and URLs may lead anywhere.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use pagescan_coordinator::Coordinator;
use pagescan_protocol::api::WorkerApi;
use pagescan_worker::internal::DataFolder;

use super::process;
use super::workers::{self, Gpus};

#[derive(Debug, Clone)]
pub struct EmbeddedSettings {
    /// Where relative paths start.
    pub data_dir: PathBuf,
    /// The ordinals of the GPUs to use, or none for all.
    pub gpus: Vec<usize>,
    pub coordinator: pagescan_coordinator::Settings,
    pub worker: pagescan_worker::Settings,
}

/// A coordinator over one worker.
pub fn coordinator(settings: EmbeddedSettings) -> Result<Coordinator> {
    let folder = DataFolder::unconfined(&settings.data_dir)?;
    let gpus = if settings.gpus.is_empty() { Gpus::All } else { Gpus::Named(&settings.gpus) };
    let worker = workers::start_one(&folder, &settings.worker.with_any_store(), gpus)?;
    let pipelines = workers::pipelines(&worker);
    process::limit_read_ahead(&settings.coordinator);
    Ok(Coordinator::with_pipelines(vec![(Arc::new(worker), pipelines)], settings.coordinator)?)
}

/// A worker for reads of chosen pages. Those run on its first pipeline, so it has no other.
pub fn page_reader(data_dir: &Path, settings: &pagescan_worker::Settings) -> Result<Arc<dyn WorkerApi>> {
    Ok(Arc::new(workers::start_one(&DataFolder::unconfined(data_dir)?, &settings.with_any_store(), Gpus::First)?))
}
