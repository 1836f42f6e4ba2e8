//! Runs a scan: units become slices, slices are grouped into tasks, and tasks run side by side. Results
//! leave in source order, each task's followed by a commit marker.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pagescan_shared::holder::ScanStream;
use pagescan_shared::rows::RowRanges;
use pagescan_shared::work::{Commit, Position, ScanEvent, ScanRequest, ScanSpec};

use crate::dictionary::DictionaryFilter;
use crate::engine::Engine;
use crate::gpu::{self, Route};
use crate::job::{Job, Place};
use crate::phases::Phases;
use crate::slice::{self, Slice};
use crate::unit::Unit;
use crate::{DeviceChoice, Error, Result, Stats, window};

/// Tasks that may be running or finished but unsent, for each thread. This bounds a slow client's cost.
const TASKS_AHEAD: usize = 2;

pub struct Scan {
    engine: Arc<Engine>,
    job: Job,
    dictionaries: Option<DictionaryFilter>,
    /// `None` if the filter needs every column anyway.
    phases: Option<Phases>,
    /// What tasks are sized by.
    bytes: u64,
    slow_start: bool,
}

/// Consecutive slices that run together.
pub struct Task {
    slices: Vec<Slice>,
    weight: f64,
    route: Route,
    next: Position,
    stats: Stats,
}

impl Task {
    fn can_absorb(&self, other: &Task) -> bool {
        let (unit, other_unit) = (&self.slices[0].unit, &other.slices[0].unit);
        let same_columns =
            (0..unit.sources.len()).all(|at| unit.stored(at).is_some() == other_unit.stored(at).is_some());
        self.weight + other.weight <= 1.0 && self.route == other.route && same_columns
    }

    fn absorb(&mut self, mut other: Task) {
        self.slices.append(&mut other.slices);
        self.weight += other.weight;
        self.next = other.next;
        self.stats.add(&other.stats);
    }
}

pub fn run(engine: Arc<Engine>, request: ScanRequest) -> ScanStream {
    let scan = Scan::new(
        engine,
        request.spec,
        request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add),
        request.slow_start,
    );
    let (planner, ahead) = (scan.clone(), scan.engine.metadata_pool.threads());
    let planned = stream::iter(request.units).enumerate().map(move |(at, work)| {
        let scan = planner.clone();
        planner.engine.metadata_pool.run(move || {
            let mut stats = Stats::default();
            let unit = Unit::bind(&scan.engine.store, &scan.job.spec, &work, &mut stats)?;
            Ok(scan.tasks(at, unit, &work.rows, stats))
        })
    });
    let planned = window::in_order(planned.map(Ok).boxed(), scan.first_window(ahead), ahead);
    scan.events(planned.map_ok(|tasks| stream::iter(tasks).map(Ok)).try_flatten().boxed())
}

impl Scan {
    /// `bytes` is about how much the whole scan will read.
    pub fn new(engine: Arc<Engine>, spec: Arc<ScanSpec>, bytes: u64, slow_start: bool) -> Arc<Self> {
        let job = Job::new(spec, engine.gpu_for(bytes).map(drop).map_err(str::to_owned));
        let dictionaries = DictionaryFilter::new(&job.spec, job.programs.is_ok());
        let has_second_phase =
            job.spec.filter.is_some() && !job.spec.output_columns().is_subset(&job.spec.filter_columns());
        let (phases, bytes) = (has_second_phase.then(Phases::default), if slow_start { 0 } else { bytes });
        Arc::new(Self { engine, job, dictionaries, phases, bytes, slow_start })
    }

    fn first_window(&self, most: usize) -> usize {
        if self.slow_start { 1 } else { most }
    }

    /// A task for each slice of the request's unit number `at`.
    pub fn tasks(&self, at: usize, unit: Unit, rows: &RowRanges, mut stats: Stats) -> Vec<Task> {
        let route = match &self.job.programs {
            Ok(_) if rows.is_empty() => Route::Cpu(String::new()),
            Ok(_) => gpu::route(&self.job.spec, &unit),
            Err(reason) => Route::Cpu(reason.clone()),
        };
        let gpu = self.engine.gpu().ok().filter(|_| matches!(route, Route::Gpu(_)));
        let slices = slice::cut(Arc::new(unit), rows, self.engine.target(gpu, self.bytes));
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
        let grouped = stream::try_unfold((tasks.fuse(), None), |(mut tasks, carried): (_, Option<Task>)| async {
            let Some(mut task) = (if carried.is_some() { carried } else { tasks.try_next().await? }) else {
                return Ok::<_, Error>(None);
            };
            loop {
                match tasks.try_next().await? {
                    Some(next) if task.can_absorb(&next) => task.absorb(next),
                    next => return Ok(Some((task, (tasks, next)))),
                }
            }
        });
        let ahead = TASKS_AHEAD * self.engine.cpu_pool.threads();
        let first_window = self.first_window(ahead);
        let started = grouped.map_ok(move |task| {
            let pool = match (&task.route, self.engine.gpu()) {
                (Route::Gpu(_), Ok(gpu)) => &gpu.pool,
                _ => &self.engine.cpu_pool,
            };
            let scan = self.clone();
            pool.run(move || scan.finish(task))
        });
        window::in_order(started.boxed(), first_window, ahead)
            .map_ok(|events| stream::iter(events).map(Ok))
            .try_flatten()
            .boxed()
    }

    fn finish(&self, mut task: Task) -> Result<Vec<ScanEvent>> {
        let outcome = self.decode(&task.slices, &task.route, &mut task.stats);
        // Before any error too, since a file that is being rewritten looks damaged.
        task.slices.iter().try_for_each(|slice| slice.unit.file.check_unchanged())?;
        let batches = outcome?;
        task.stats.rows_returned += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        let commit = ScanEvent::Commit(Commit { next: task.next, stats: task.stats });
        Ok(batches.into_iter().map(ScanEvent::Batch).chain([commit]).collect())
    }

    fn decode(&self, slices: &[Slice], route: &Route, stats: &mut Stats) -> Result<Vec<RecordBatch>> {
        let reason = match (route, self.engine.gpu()) {
            (Route::Gpu(on_cpu), Ok(gpu)) => {
                match gpu.with_lane(|lane| self.decode_at(Place::Gpu(lane), slices, on_cpu, stats)) {
                    Err(error) if self.engine.settings.device == DeviceChoice::Auto => error.to_string(),
                    outcome => return outcome?,
                }
            }
            (Route::Gpu(_), Err(reason)) => reason.to_owned(),
            (Route::Cpu(reason), _) => reason.clone(),
        };
        self.decode_at(Place::Cpu(&reason), slices, &[], stats)
    }

    fn decode_at(
        &self,
        mut place: Place<'_>,
        slices: &[Slice],
        on_cpu: &[(usize, String)],
        stats: &mut Stats,
    ) -> Result<Vec<RecordBatch>> {
        let (settings, mut live) = (&self.engine.settings, Vec::with_capacity(slices.len()));
        for slice in slices {
            let probe = || {
                self.dictionaries
                    .as_ref()
                    .map_or(Ok(true), |filter| filter.may_match(&slice.unit, &mut place, settings, stats))
            };
            if slice.unit.may_match.get_or_init(probe).clone()? {
                live.push(slice.clone());
            } else {
                stats.row_groups_pruned_by_dictionary += u64::from(slice.first);
            }
        }
        if live.is_empty() {
            return Ok(Vec::new());
        }
        let Some(phases) = &self.phases else { return self.job.run(&mut place, &live, on_cpu, true, settings, stats) };
        let one_phase = matches!(place, Place::Gpu(_)) && phases.choose_one();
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
