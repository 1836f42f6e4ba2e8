//! Drives the real schedule with simulated pipelines, on a simulated clock.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pagescan_coordinator::{Action, Assignment, Schedule};
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_format::ids::RowGroupId;
use pagescan_protocol::work::{Position, WorkUnit};

/// Stored bytes a second through one pipeline: about one NVMe drive.
pub const RATE: f64 = 6e9;
/// From a request's leaving to its start.
const LATENCY: f64 = 0.001;
/// A marker follows about this many bytes.
const TASK_BYTES: u64 = 64 << 20;
const FROZEN_NOTICED_AFTER: f64 = 7.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Sound,
    /// By this factor.
    Slow(f64),
    /// At this time.
    Killed(f64),
    Frozen(f64),
}

pub struct Report {
    /// When each worker delivered its last rows.
    pub ends: Vec<f64>,
    /// Real time spent in the schedule.
    pub scheduling: Duration,
}

struct Running {
    batch: usize,
    units: Vec<WorkUnit>,
    ready_at: f64,
    /// Where it is, and where its next marker will be.
    at: Position,
    next: Position,
}

#[derive(Default)]
struct Pipeline {
    batches: VecDeque<Running>,
    /// In nanoseconds.
    due: Option<u64>,
}

struct World<'a> {
    fates: &'a [Fate],
    width: usize,
    pipelines: Vec<Pipeline>,
    events: BTreeSet<(u64, usize)>,
    places: HashMap<usize, usize>,
    now: f64,
}

impl World<'_> {
    /// Sets when a pipeline's first batch next sends a marker, or breaks.
    fn proceed(&mut self, at: usize) {
        let pipeline = &mut self.pipelines[at];
        pipeline.due.take().inspect(|&due| _ = self.events.remove(&(due, at)));
        let Some(running) = pipeline.batches.front_mut() else { return };
        let unit = &running.units[running.at.unit];
        let rows = unit.rows.within(running.at.row..u64::MAX);
        let task = rows.first(TASK_BYTES / 8);
        running.next = match task == rows {
            true => Position { unit: running.at.unit + 1, row: 0 },
            false => Position { unit: running.at.unit, row: task.span().end },
        };
        let (start, seconds) = (self.now.max(running.ready_at), 8.0 * task.count() as f64 / RATE);
        let due = match self.fates[at / self.width] {
            Fate::Slow(factor) => start + factor * seconds,
            Fate::Killed(time) if start + seconds >= time => start.max(time),
            Fate::Frozen(time) if start + seconds >= time => start.max(time) + FROZEN_NOTICED_AFTER,
            _ => start + seconds,
        };
        self.events.insert((*pipeline.due.insert((due * 1e9).ceil() as u64), at));
    }

    fn take(&mut self, action: Action) {
        match action {
            Action::Start(request) => {
                let own = request.worker * self.width..(request.worker + 1) * self.width;
                let load = |&at: &usize| {
                    self.pipelines[at].batches.iter().flat_map(|batch| &batch.units).map(|unit| unit.bytes).sum::<u64>()
                };
                let (at, start) = (own.min_by_key(load).unwrap_or_default(), Position::default());
                let running = Running {
                    batch: request.batch,
                    units: request.units,
                    ready_at: self.now + LATENCY,
                    at: start,
                    next: start,
                };
                self.places.insert(request.batch, at);
                self.pipelines[at].batches.push_back(running);
                if self.pipelines[at].batches.len() == 1 {
                    self.proceed(at);
                }
            }
            Action::Stop(batch) => {
                let at = self.places[&batch];
                let was_first = self.pipelines[at].batches.front().is_some_and(|running| running.batch == batch);
                self.pipelines[at].batches.retain(|running| running.batch != batch);
                if was_first {
                    self.proceed(at);
                }
            }
        }
    }
}

/// Runs a scan of whole row groups, and checks that each row is delivered once.
pub fn run(assignments: Vec<Assignment>, fates: &[Fate], pipelines: usize) -> Result<Report> {
    let key = |unit: &WorkUnit| (unit.file.path.clone(), unit.row_group);
    let mut owed: HashMap<(Arc<str>, RowGroupId), _> =
        assignments.iter().map(|one| (key(&one.unit), one.unit.rows.span())).collect();
    let all = (0..fates.len() * pipelines).map(|_| Pipeline::default()).collect();
    let mut world =
        World { fates, width: pipelines, pipelines: all, events: BTreeSet::new(), places: HashMap::new(), now: 0.0 };
    let (mut ends, mut review_at, started) = (vec![0.0; fates.len()], 0.0, Instant::now());
    let mut schedule = Schedule::new(assignments, vec![pipelines; fates.len()], false);
    let mut scheduling = started.elapsed();
    while !schedule.is_done() {
        let started = Instant::now();
        let actions = schedule.actions(world.now);
        scheduling += started.elapsed();
        actions.into_iter().for_each(|action| world.take(action));
        let &(due, at) = world.events.first().ok_or_else(|| Error::internal("work was left without a worker"))?;
        if review_at < due as f64 / 1e9 {
            world.now = world.now.max(review_at);
            review_at = Schedule::next_review(world.now);
            let started = Instant::now();
            schedule.review(world.now);
            scheduling += started.elapsed();
            continue;
        }
        world.now = due as f64 / 1e9;
        let (worker, running) = (at / pipelines, &mut world.pipelines[at].batches[0]);
        if matches!(fates[worker], Fate::Killed(time) | Fate::Frozen(time) if world.now >= time) {
            schedule.fail(running.batch, Error::new(ErrorKind::WorkerLost, "a simulated failure"), world.now)?;
            continue;
        }
        let unit = &running.units[running.at.unit];
        let sent =
            unit.rows.within(running.at.row..if running.next.row > 0 { running.next.row } else { u64::MAX }).span();
        match owed.get_mut(&key(unit)) {
            Some(rest) if rest.start == sent.start => rest.start = sent.end,
            _ => return Err(Error::internal("rows were lost or repeated")),
        }
        let started = Instant::now();
        schedule.commit(running.batch, running.next, world.now)?;
        scheduling += started.elapsed();
        (running.at, ends[worker]) = (running.next, world.now);
        if running.at.unit < running.units.len() {
            world.proceed(at);
        }
    }
    match owed.values().all(|rest| rest.is_empty()) {
        true => Ok(Report { ends, scheduling }),
        false => Err(Error::internal("rows were never delivered")),
    }
}
