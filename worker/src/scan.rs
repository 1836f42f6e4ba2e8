//! Runs a scan: units become slices, slices are grouped into tasks, and tasks run side by side. Results
//! leave in source order, each task's followed by a commit marker.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pagescan_shared::holder::ScanStream;
use pagescan_shared::rows::RowRanges;
use pagescan_shared::work::{Commit, Position, ScanEvent, ScanRequest, ScanSpec};

use crate::engine::Engine;
use crate::gpu::{self, Program, Route};
use crate::slice::{self, Slice};
use crate::unit::Unit;
use crate::{DeviceChoice, Error, Result, Stats, cpu};

/// Tasks that may be running or finished but unsent, for each thread. This bounds a slow client's cost.
const TASKS_AHEAD: usize = 2;

pub struct Scan {
    engine: Arc<Engine>,
    spec: Arc<ScanSpec>,
    bytes: u64,
    /// The GPU's kernel for this scan if it needs one, or why the scan stays on the CPU.
    program: Result<Option<Program>, String>,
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
    let scan = Scan::new(engine, request.spec, request.units.iter().map(|unit| unit.bytes).sum());
    let (planner, ahead) = (scan.clone(), scan.engine.metadata_pool.threads());
    let planned = stream::iter(request.units).enumerate().map(move |(at, work)| {
        let scan = planner.clone();
        planner.engine.metadata_pool.run(move || {
            let mut stats = Stats::default();
            let unit = Unit::bind(&scan.engine.store, &scan.spec, &work, &mut stats)?;
            Ok(scan.tasks(at, unit, &work.rows, stats))
        })
    });
    scan.events(planned.buffered(ahead).map_ok(|tasks| stream::iter(tasks).map(Ok)).try_flatten().boxed())
}

impl Scan {
    /// `bytes` is about how much the whole scan will read.
    pub fn new(engine: Arc<Engine>, spec: Arc<ScanSpec>, bytes: u64) -> Arc<Self> {
        let program = engine.gpu_for(bytes).map_err(str::to_owned).and_then(|_| Program::generate(&spec));
        Arc::new(Self { engine, spec, bytes, program })
    }

    /// A task for each slice of the request's unit number `at`.
    pub fn tasks(&self, at: usize, unit: Unit, rows: &RowRanges, mut stats: Stats) -> Vec<Task> {
        let route = match &self.program {
            Ok(_) if rows.is_empty() => Route::Cpu(String::new()),
            Ok(_) => gpu::route(&self.spec, &unit),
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
        let started = grouped.map_ok(move |task| {
            let pool = match (&task.route, self.engine.gpu()) {
                (Route::Gpu(_), Ok(gpu)) => &gpu.pool,
                _ => &self.engine.cpu_pool,
            };
            let scan = self.clone();
            pool.run(move || scan.finish(task))
        });
        started.try_buffered(ahead).map_ok(|events| stream::iter(events).map(Ok)).try_flatten().boxed()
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
        let settings = &self.engine.settings;
        let reason = match (route, self.engine.gpu(), &self.program) {
            (Route::Gpu(on_cpu), Ok(gpu), Ok(program)) => {
                let query = (&*self.spec, program.as_ref());
                match gpu.with_lane(|lane| gpu::run(lane, query, slices, on_cpu, settings, stats)) {
                    Ok(Ok(batches)) => return Ok(batches),
                    Ok(Err(stop)) => stop.into_cpu_reason()?,
                    Err(error) if settings.device == DeviceChoice::Auto => error.to_string(),
                    Err(error) => return Err(error),
                }
            }
            (Route::Cpu(reason), ..) => reason.clone(),
            _ => return Err(Error::internal("a task was routed to a GPU that the scan does not use")),
        };
        cpu::run(&self.spec, slices, settings, &reason, stats)
    }
}
