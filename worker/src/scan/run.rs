//! Runs a scan: units become slices, slices are grouped into tasks, and tasks run side by side. Results
//! leave in source order, each task's followed by a commit marker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayData, RecordBatch};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pagescan_format::rows::RowRanges;
use pagescan_kernels::Device;
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::work::{Commit, Output, Position, ScanEvent, ScanRequest, ScanSpec};

use super::compiled::{Job, Place};
use super::dictionary::DictionaryFilter;
use super::phases::Phases;
use super::pipeline::Engine;
use crate::api::metrics;
use crate::gpu::{self, Gpu, Programs, Route};
use crate::runtime::pool::cores;
use crate::runtime::window::Window;
use crate::runtime::{timeline, window};
use crate::task::slice;
use crate::task::slice::Slice;
use crate::task::unit::Unit;
use crate::{DeviceChoice, Error, Result, Stats};

/// Results that a scan may hold for its client, for each core. This bounds a slow client's cost.
const UNSENT_BYTES: usize = 64 << 20;
/// The tasks of a scan of more stored bytes let those of lookups pass.
const LARGE_SCAN: u64 = 64 << 20;
/// A filter is narrow if the rows that it picks are this many times as large as what it looks at. Either it
/// leaves few of their pages, or sending them takes longer than decoding them anywhere.
const NARROW: u64 = 64;
/// From this many stored bytes, a GPU is faster for a scattered scan.
const MIN_SCATTERED: u64 = 12 << 20;
/// For each column of a unit, on average. With more, a second phase saves many bytes.
const SCATTERED_PAGES: usize = 2;
const SCATTERED_TASK_BYTES: u64 = 1 << 20;
/// Kernels that are compiled before it is certain that they will be needed.
const MAX_AHEAD: usize = 8;

pub struct Scan {
    engine: Arc<Engine>,
    job: Job,
    dictionaries: Option<DictionaryFilter>,
    /// `None` if the filter needs every column anyway.
    phases: Option<Phases>,
    large: bool,
    /// Whether to expect that little is read but the filter's pages.
    narrow: bool,
    /// See [`is_scattered`].
    scattered: bool,
    tasks_started: AtomicUsize,
    slow_start: bool,
}

/// Consecutive slices that run together.
#[derive(Clone)]
pub struct Task {
    slices: Vec<Slice>,
    weight: f64,
    route: Route,
    next: Position,
    stats: Stats,
}

struct Finished {
    events: Vec<ScanEvent>,
    bytes: usize,
}

/// Batches are often slices of the same buffers, which count once.
fn memory_held(batches: &[RecordBatch]) -> usize {
    let mut arrays: Vec<ArrayData> =
        batches.iter().flat_map(RecordBatch::columns).map(|array| array.to_data()).collect();
    let mut buffers = HashMap::new();
    while let Some(array) = arrays.pop() {
        buffers.extend(array.buffers().iter().map(|buffer| (buffer.data_ptr(), buffer.capacity())));
        arrays.extend_from_slice(array.child_data());
    }
    buffers.values().sum()
}

impl Task {
    fn can_absorb(&self, other: &Task, room: f64) -> bool {
        let (unit, other_unit) = (&self.slices[0].unit, &other.slices[0].unit);
        let stored_alike = |at: usize| match (unit.stored(at), other_unit.stored(at)) {
            (Some(own), Some(other)) => {
                own.field == other.field && (Arc::ptr_eq(&own.node, &other.node) || own.node == other.node)
            }
            (own, other) => own.is_none() && other.is_none(),
        };
        self.weight + other.weight <= room && self.route == other.route && (0..unit.sources.len()).all(stored_alike)
    }

    fn absorb(&mut self, mut other: Task) {
        self.slices.append(&mut other.slices);
        self.weight += other.weight;
        self.next = other.next;
        self.stats.add(&other.stats);
    }
}

/// Whether indexes have led to a page or two of each column, in many row groups. A second phase could then skip few, and
/// a GPU's time goes on waiting for single pages. So it takes all at once, in one phase and on every lane.
fn is_scattered(request: &ScanRequest, bytes: u64) -> bool {
    let leaves = || request.units.iter().flat_map(|unit| &unit.pages);
    (MIN_SCATTERED..=LARGE_SCAN).contains(&bytes)
        && !request.slow_start
        && request.units.iter().all(|unit| !unit.pages.is_empty())
        && leaves().map(|(_, pages)| pages.len()).sum::<usize>() <= SCATTERED_PAGES * leaves().count()
}

pub fn run(engine: Arc<Engine>, request: ScanRequest) -> ScanStream {
    let mut bytes_left = request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add);
    let filter_bytes = request.units.iter().map(|unit| unit.filter_bytes).fold(0, u64::saturating_add);
    let [bytes, filter_bytes] = [bytes_left, filter_bytes].map(|bytes| bytes.saturating_mul(request.requests_left));
    let scattered = engine.gpu().is_ok_and(Gpu::is_started) && is_scattered(&request, bytes);
    let scan = Scan::new(engine, request.spec, bytes, filter_bytes, request.slow_start, scattered);
    let planner = scan.clone();
    let planned = stream::iter(request.units).enumerate().map(move |(at, work)| {
        let (scan, bytes) = (planner.clone(), bytes_left);
        bytes_left = bytes_left.saturating_sub(work.bytes);
        let plan = planner.engine.metadata_pool.run_in_turn(scan.large, move || {
            let (_span, mut stats) = (timeline::span("locate pages"), Stats::default());
            let unit = Unit::bind(&scan.engine.store, &scan.job.spec, &work, &scan.engine.settings, &mut stats)?;
            Ok(scan.tasks(at, unit, &work.rows, bytes, stats))
        });
        Ok((0, plan))
    });
    let window = Window { running: scan.engine.metadata_pool.threads(), bytes: 0, slow_start: scan.slow_start };
    let planned = window::in_order(planned.boxed(), window, |_| 0);
    scan.events(planned.map_ok(|tasks| stream::iter(tasks).map(Ok)).try_flatten().boxed())
}

impl Scan {
    /// `bytes` is about how much the whole scan may read, and `filter_bytes` the filter's part of that.
    pub fn new(
        engine: Arc<Engine>,
        spec: Arc<ScanSpec>,
        bytes: u64,
        filter_bytes: u64,
        slow_start: bool,
        scattered: bool,
    ) -> Arc<Self> {
        let has_second_phase = spec.filter.is_some() && !spec.output_columns().is_subset(&spec.filter_columns());
        let narrow = has_second_phase && matches!(spec.output, Output::Rows(_)) && filter_bytes <= bytes / NARROW;
        let expected = if narrow { filter_bytes } else { bytes };
        let gpu = if scattered { engine.gpu() } else { engine.gpu_for(expected) };
        let job = Job::new(spec, gpu.map(drop).map_err(str::to_owned));
        let dictionaries = DictionaryFilter::new(&job.spec, job.programs.is_ok());
        let (phases, large) = (has_second_phase.then(Phases::default), expected > LARGE_SCAN);
        Arc::new(Self {
            engine,
            job,
            dictionaries,
            phases,
            large,
            narrow,
            scattered,
            slow_start,
            tasks_started: 0.into(),
        })
    }

    /// A task for each slice of the request's unit number `at`, from which on there are `bytes_left` to read.
    pub fn tasks(&self, at: usize, unit: Unit, rows: &RowRanges, bytes_left: u64, mut stats: Stats) -> Vec<Task> {
        let route = match (&self.job.programs, self.engine.gpu()) {
            (Ok(_), Ok(_)) if !rows.is_empty() => gpu::route(&self.job.spec, &unit),
            (Ok(_), gpu) => Route::Cpu(gpu.err().unwrap_or_default().to_owned()),
            (Err(reason), _) => Route::Cpu(reason.clone()),
        };
        let gpu = self.engine.gpu().ok().filter(|_| matches!(route, Route::Gpu(_)));
        let mut target = self.engine.target(gpu, &self.job.spec, if self.slow_start { 0 } else { bytes_left });
        if self.scattered {
            target.stored_bytes = SCATTERED_TASK_BYTES;
        } else if self.narrow && !self.slow_start {
            target.stored_bytes = target.memory_bytes;
        }
        let slices = slice::cut(Arc::new(unit), rows, target);
        let last = slices.len() - 1;
        let task = |(index, slice): (usize, Slice)| {
            let next = if index == last {
                Position { unit: at + 1, row: 0 }
            } else {
                Position { unit: at, row: slice.rows.span().end }
            };
            Task {
                weight: slice.weight,
                slices: vec![slice],
                route: route.clone(),
                next,
                stats: std::mem::take(&mut stats),
            }
        };
        slices.into_iter().enumerate().map(task).collect()
    }

    pub fn events(self: Arc<Self>, tasks: BoxStream<'static, Result<Task>>) -> ScanStream {
        let grouped =
            stream::try_unfold((self.clone(), tasks.fuse(), None::<Task>), |(scan, mut tasks, carried)| async {
                let Some(mut task) = (if carried.is_some() { carried } else { tasks.try_next().await? }) else {
                    return Ok::<_, Error>(None);
                };
                // A GPU's task that turns out too large is halved. Nothing would bound the CPU's.
                let room =
                    scan.phases.as_ref().filter(|_| matches!(task.route, Route::Gpu(_))).map_or(1.0, Phases::room);
                loop {
                    match tasks.try_next().await? {
                        Some(next) if task.can_absorb(&next, room) => task.absorb(next),
                        next => return Ok(Some((task, (scan, tasks, next)))),
                    }
                }
            });
        let threads = match (&self.job.programs, self.engine.gpu()) {
            (Ok(_), Ok(gpu)) => gpu.pool.threads().max(cores()),
            _ => cores(),
        };
        // A few more than there are threads, so that none is idle until the client next asks for a result.
        let window = Window {
            running: threads + threads.div_ceil(2),
            bytes: UNSENT_BYTES * cores(),
            slow_start: self.slow_start,
        };
        let started = grouped.map_ok(move |task| (self.guess_result(&task), self.clone().start(task)));
        window::in_order(started.boxed(), window, |finished| finished.bytes)
            .map_ok(|finished| stream::iter(finished.events).map(Ok))
            .try_flatten()
            .boxed()
    }

    /// If the GPU fails or hangs under a task, the CPU starts it afresh.
    fn start(self: Arc<Self>, task: Task) -> BoxFuture<'static, Result<Finished>> {
        let (scan, large) = (self.clone(), self.large);
        let (Route::Gpu(_), Ok(gpu)) = (&task.route, self.engine.gpu()) else {
            return self.engine.cpu_pool.run_in_turn(large, move || scan.finish(task)).boxed();
        };
        let spare = task.clone();
        let on_gpu = gpu.health.unless_lost(gpu.pool.run_in_turn(large, move || scan.finish(task)));
        async move {
            match on_gpu.await {
                Ok(outcome) => outcome,
                Err(_) => self.start(spare).await,
            }
        }
        .boxed()
    }

    fn guess_result(&self, task: &Task) -> usize {
        let spec = &self.job.spec;
        let rows = task.slices.iter().filter(|_| matches!(spec.output, Output::Rows(_)));
        let bytes = rows.map(|slice| slice.result_bytes(spec, spec.output_columns())).fold(0, u64::saturating_add);
        bytes.min(u32::MAX.into()) as usize
    }

    fn finish(&self, mut task: Task) -> Result<Finished> {
        let _span = timeline::span("task");
        let outcome = self.decode(&task.slices, &task.route, &mut task.stats);
        // Before any error too, since a file that is being rewritten looks damaged.
        task.slices.iter().try_for_each(|slice| slice.unit.file.check_unchanged())?;
        let batches = outcome?;
        task.stats.rows_returned += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        let reads = metrics::reads(&self.job.spec, &task.slices);
        let commit = ScanEvent::Commit(Commit { next: task.next, stats: task.stats, reads });
        Ok(Finished {
            bytes: memory_held(&batches),
            events: batches.into_iter().map(ScanEvent::Batch).chain([commit]).collect(),
        })
    }

    fn decode(&self, slices: &[Slice], route: &Route, stats: &mut Stats) -> Result<Vec<RecordBatch>> {
        let reason = match (route, self.engine.gpu()) {
            (Route::Gpu(on_cpu), Ok(gpu)) => {
                match gpu.with_lane(|seat| self.decode_at(Place::Gpu(seat), slices, on_cpu, stats)) {
                    Err(error) if self.engine.settings.device == DeviceChoice::Auto => error.to_string(),
                    outcome => return outcome?,
                }
            }
            (Route::Gpu(_), Err(reason)) => reason.to_owned(),
            (Route::Cpu(reason), _) => reason.clone(),
        };
        self.decode_at(Place::Cpu(&reason), slices, &[], stats)
    }

    /// The first tasks each compile another of the scan's kernels, so that none has to compile them all in turn.
    fn compile_ahead(&self, device: &Device) {
        let probes = self.dictionaries.iter().flat_map(DictionaryFilter::jobs).flat_map(|job| &job.programs);
        let probes = probes.flat_map(|programs| programs.kernels().take(1));
        let mut kernels = self.job.programs.iter().flat_map(Programs::kernels).chain(probes).take(MAX_AHEAD);
        // The very first only compiles what it meets, since it may be the only one.
        if let Some((step, code)) =
            self.tasks_started.fetch_add(1, Relaxed).checked_sub(1).and_then(|at| kernels.nth(at))
        {
            // A failure will show when the kernel is needed.
            _ = device.query_kernel(step, code);
        }
    }

    fn decode_at(
        &self,
        mut place: Place<'_, '_>,
        slices: &[Slice],
        on_cpu: &[(usize, String)],
        stats: &mut Stats,
    ) -> Result<Vec<RecordBatch>> {
        if let Place::Gpu(seat) = &place {
            self.compile_ahead(seat.lane.device());
        }
        let (settings, mut live) = (&self.engine.settings, Vec::with_capacity(slices.len()));
        for slice in slices {
            let probe = || {
                self.dictionaries
                    .as_ref()
                    .map_or(Ok(true), |filter| filter.may_match(&slice.unit, &mut place, settings, stats))
            };
            // A probe on a lost GPU may have failed, or may never end.
            if self.engine.has_lost_its_gpu() || slice.unit.may_match.get_or_init(probe).clone()? {
                live.push(slice.clone());
            } else {
                stats.row_groups_pruned_by_dictionary += u64::from(slice.first);
            }
        }
        if live.is_empty() {
            return Ok(Vec::new());
        }
        let Some(phases) = &self.phases else { return self.job.run(&mut place, &live, on_cpu, true, settings, stats) };
        let one_phase = matches!(place, Place::Gpu(_)) && (self.scattered || phases.choose_one());
        let batches = self.job.run(&mut place, &live, on_cpu, one_phase, settings, stats)?;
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
