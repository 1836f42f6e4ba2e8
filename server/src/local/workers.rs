//! Starts this process's workers, and deals the GPUs out among them. A worker has a pipeline for each of its GPUs.

use anyhow::{Context, Result};
use pagescan_worker::internal::{DataFolder, Gpu, Worker};
use pagescan_worker::{DeviceChoice, Settings};

/// The GPUs that a process uses.
#[derive(Debug, Clone, Copy)]
pub enum Gpus<'a> {
    All,
    First,
    /// At least one ordinal. One that is repeated gets a pipeline each time.
    Named(&'a [usize]),
}

impl Gpus<'_> {
    /// Never empty: without a GPU there is still one pipeline, which uses the CPU.
    fn ordinals(self, settings: &Settings) -> Result<Vec<usize>> {
        Ok(match (self, settings.device) {
            (Gpus::First, _) | (_, DeviceChoice::Cpu) => vec![0],
            (Gpus::All, _) => Vec::from_iter(0..pagescan_kernels::gpus().map_or(1, |gpus| gpus.len().max(1))),
            (Gpus::Named(ordinals), _) => {
                // A GPU that is asked for by name must be there, also under `auto`.
                for &ordinal in ordinals {
                    Gpu::find(&on_gpu(settings, ordinal), 1).context("--gpus")?;
                }
                ordinals.to_vec()
            }
        })
    }
}

fn on_gpu(settings: &Settings, ordinal: usize) -> Settings {
    let mut settings = settings.clone();
    settings.gpu = ordinal;
    settings
}

/// The GPUs of each worker. They are dealt in turn until every GPU has a worker and every worker a GPU.
fn deal(gpus: &[usize], workers: usize) -> Vec<Vec<usize>> {
    let turns = gpus.len().max(workers);
    let own = |worker| (worker..turns).step_by(workers).map(|turn| gpus[turn % gpus.len()]).collect();
    (0..workers).map(own).collect()
}

/// A worker for each of `urls`, which say where they will be served, if anywhere.
pub fn start(folder: &DataFolder, settings: &Settings, gpus: Gpus, urls: Vec<Option<String>>) -> Result<Vec<Worker>> {
    let dealt = deal(&gpus.ordinals(settings)?, urls.len());
    // The pipelines on one GPU divide its default pool.
    let sharers = |ordinal: usize| dealt.iter().flatten().filter(|&&other| other == ordinal).count();
    let find = |settings: &Settings| Gpu::find(settings, sharers(settings.gpu));
    let worker = |(own, url): (&Vec<usize>, Option<String>)| {
        let first = Worker::new(folder.clone(), on_gpu(settings, own[0]), url, find)?;
        Ok(own[1..].iter().try_fold(first, |worker, &ordinal| worker.with_pipeline(ordinal, find))?)
    };
    dealt.iter().zip(urls).map(worker).collect()
}

/// A process's only worker, without a URL.
pub fn start_one(folder: &DataFolder, settings: &Settings, gpus: Gpus) -> Result<Worker> {
    Ok(start(folder, settings, gpus, vec![None])?.remove(0))
}

/// How many requests a coordinator should have it work on side by side, to keep all its GPUs busy.
pub fn pipelines(worker: &Worker) -> usize {
    worker.gpus().len().max(1)
}

/// One for each pipeline that has a GPU.
pub fn gpu_names(worker: &Worker) -> Vec<String> {
    let name = |ordinal: usize| Some(format!("{ordinal}: {}", pagescan_kernels::gpus().ok()?.get(ordinal)?.name));
    worker.gpus().into_iter().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_worker_gets_every_gpu_as_often_as_it_is_named() {
        assert_eq!(deal(&[0], 1), [[0]]);
        assert_eq!(deal(&[0, 1, 2, 3], 1), [[0, 1, 2, 3]]);
        assert_eq!(deal(&[2, 2, 5], 1), [[2, 2, 5]]);
    }

    #[test]
    fn several_workers_take_the_gpus_in_turn() {
        assert_eq!(deal(&[0, 1], 2), [[0], [1]]);
        assert_eq!(deal(&[0, 1, 2, 3, 4], 2), [vec![0, 2, 4], vec![1, 3]]);
    }

    #[test]
    fn workers_share_gpus_that_are_too_few() {
        assert_eq!(deal(&[0], 3), [[0], [0], [0]]);
        assert_eq!(deal(&[0, 1], 5), [[0], [1], [0], [1], [0]]);
    }
}
