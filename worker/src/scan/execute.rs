//! Runs one task, on the thread that a pool has given it: probes dictionaries, decodes, and makes the commit marker.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayData;
use pagescan_kernels::Device;
use pagescan_protocol::device::Placed;
use pagescan_protocol::work::{Commit, ScanEvent};

use super::compiled_scan::{CompiledScan, Placement};
use super::dictionary::DictionaryFilter;
use super::phases::{Phases, has_second_phase};
use super::pipeline::Pipeline;
use super::reads;
use crate::gpu::{Facts, Programs, TileKernel};
use crate::runtime::timeline;
use crate::task::slice::Slice;
use crate::task::unit::Unit;
use crate::task::{CpuReason, Route, Task};
use crate::{DeviceChoice, Result, Stats};

/// Kernels that are compiled before it is certain that they will be needed.
const MAX_AHEAD: usize = 8;

/// What the tasks of one scan share.
pub struct Executor {
    pub pipeline: Arc<Pipeline>,
    pub compiled: CompiledScan,
    /// `None` if the filter needs every column anyway.
    pub phases: Option<Phases>,
    /// Made when a task first needs it.
    dictionaries: OnceLock<Option<DictionaryFilter>>,
    /// Whether a GPU reads all columns at once, whatever the filter leaves.
    scattered: bool,
    tasks_started: AtomicUsize,
}

pub struct Finished {
    pub events: Vec<ScanEvent>,
    /// The memory that they hold.
    pub bytes: usize,
}

/// Batches are often slices of the same buffers, which count once.
fn memory_held(batches: &[Placed]) -> usize {
    let (mut arrays, mut buffers, mut on_device) = (Vec::<ArrayData>::new(), HashMap::new(), 0);
    for batch in batches {
        match batch {
            Placed::Host(batch) => arrays.extend(batch.columns().iter().map(|array| array.to_data())),
            Placed::Device(batch) => on_device += batch.bytes(),
        }
    }
    while let Some(array) = arrays.pop() {
        buffers.extend(array.buffers().iter().map(|buffer| (buffer.data_ptr(), buffer.capacity())));
        arrays.extend_from_slice(array.child_data());
    }
    on_device + buffers.values().sum::<usize>()
}

impl Executor {
    pub fn new(pipeline: Arc<Pipeline>, compiled: CompiledScan, scattered: bool) -> Self {
        let is_crowded = compiled.cache.as_ref().is_some_and(|visit| visit.is_crowded);
        let phases = has_second_phase(&compiled.spec).then(|| Phases::new(is_crowded));
        Self { pipeline, compiled, phases, dictionaries: OnceLock::new(), scattered, tasks_started: 0.into() }
    }

    fn dictionaries(&self) -> Option<&DictionaryFilter> {
        self.dictionaries.get_or_init(|| DictionaryFilter::new(&self.compiled)).as_ref()
    }

    pub fn run(&self, mut task: Task) -> Result<Finished> {
        let _span = timeline::span("task");
        let outcome = self.decode(&task.slices, &task.route, &mut task.stats);
        // Before any error too, since a file that is being rewritten looks damaged.
        task.slices.iter().try_for_each(|slice| slice.unit.file.check_unchanged(self.pipeline.storage()))?;
        let batches = outcome?;
        task.ruled_out.append(&mut reads::take(&self.compiled.spec, &task.slices));
        Ok(self.finish(batches, Commit { next: task.next, stats: task.stats, reads: task.ruled_out }))
    }

    pub fn finish(&self, batches: Vec<Placed>, mut commit: Commit) -> Finished {
        commit.stats.rows_returned += batches.iter().map(|batch| batch.rows() as u64).sum::<u64>();
        commit.stats.gpu_cache_bytes = self.pipeline.cache().map_or(0, |cache| cache.held_bytes());
        Finished {
            bytes: memory_held(&batches),
            events: batches.into_iter().map(ScanEvent::from).chain([ScanEvent::Commit(commit)]).collect(),
        }
    }

    fn decode(&self, slices: &[Slice], route: &Route, stats: &mut Stats) -> Result<Vec<Placed>> {
        let reason = match (route, self.pipeline.gpu()) {
            (Route::Gpu(on_cpu), Ok(gpu)) => {
                match gpu.with_lane(|permit| self.decode_at(Placement::Gpu(permit), slices, on_cpu, stats)) {
                    Err(error) if self.pipeline.settings.device == DeviceChoice::Auto => {
                        CpuReason::NoLane(error.to_string())
                    }
                    outcome => return outcome?,
                }
            }
            (Route::Gpu(_), Err(reason)) => reason,
            (Route::Cpu(reason), _) => reason.clone(),
        };
        self.decode_at(Placement::Cpu(&reason), slices, &[], stats)
    }

    /// The first tasks each compile another of the scan's kernels, so that none has to compile them all in turn.
    fn compile_ahead(&self, device: &Device, unit: &Unit) {
        let probes =
            self.dictionaries().into_iter().flat_map(DictionaryFilter::probes).flat_map(CompiledScan::programs);
        let probes = probes.flat_map(|programs| programs.kernels().take(1));
        let mut kernels = self.compiled.programs().iter().flat_map(Programs::kernels).chain(probes).take(MAX_AHEAD);
        let started = self.tasks_started.fetch_add(1, Relaxed);
        // The next query of this shape may find its columns cached, and should not have to wait for that kernel.
        if started == 0 && self.compiled.cache.is_some() && self.compiled.consumer.is_none() {
            let spec = &self.compiled.spec;
            TileKernel::of(spec, Facts::guess(spec, unit)).inspect(|kernel| _ = self.pipeline.has_or_compiles(kernel));
        }
        // The very first only compiles what it meets, since it may be the only one.
        if let Some((step, code)) = started.checked_sub(1).and_then(|at| kernels.nth(at)) {
            // A failure will show when the kernel is needed.
            _ = device.query_kernel(step, code);
        }
    }

    fn decode_at(
        &self,
        mut placement: Placement<'_, '_>,
        slices: &[Slice],
        on_cpu: &[(usize, CpuReason)],
        stats: &mut Stats,
    ) -> Result<Vec<Placed>> {
        if let Placement::Gpu(permit) = &placement {
            self.compile_ahead(permit.lane.device(), &slices[0].unit);
        }
        let (source, mut live) = (self.pipeline.pages(), Vec::with_capacity(slices.len()));
        for slice in slices {
            let probe = || {
                self.dictionaries()
                    .map_or(Ok(true), |filter| filter.may_match(&slice.unit, &mut placement, &self.pipeline, stats))
            };
            // A probe on a lost GPU may have failed, or may never end.
            if self.pipeline.has_lost_its_gpu() || slice.unit.may_match.get_or_init(probe).clone()? {
                live.push(slice.clone());
            } else {
                stats.row_groups_pruned_by_dictionary += u64::from(slice.first);
            }
        }
        if live.is_empty() {
            return Ok(Vec::new());
        }
        let Some(phases) = &self.phases else {
            return self.compiled.run_or_keep(&mut placement, &live, on_cpu, true, source, stats);
        };
        let one_phase = matches!(placement, Placement::Gpu(_)) && (self.scattered || phases.choose_one());
        let batches = self.compiled.run_or_keep(&mut placement, &live, on_cpu, one_phase, source, stats)?;
        // The pages that were not read may have been cached.
        if stats.gpu_cache_hits > 0 {
            return Ok(batches);
        }
        let skipped = live.iter().map(Slice::pages).sum::<u64>().saturating_sub(stats.pages_read);
        stats.pages_skipped_by_filter += skipped;
        if one_phase {
            stats.tasks_in_one_phase += 1;
        } else {
            phases.observe(stats.pages_read, skipped);
        }
        Ok(batches)
    }
}
