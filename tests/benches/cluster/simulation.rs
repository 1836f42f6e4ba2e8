//! Drives the real schedule with simulated pipelines, on a simulated clock.
//!
//! The coordinator does one thing at a time, and each takes as long as it really does. Markers wait meanwhile, even for the
//! planning of a wave, which has every core then. Requests leave when the coordinator gets to them.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use pagescan_coordinator::{Action, Assignment, Coordinator, Schedule, Waves};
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

/// A scan as the real planner has made it.
pub struct Planned {
    /// Each with the real time since the last, or since the statement arrived.
    pub waves: VecDeque<(Duration, Vec<Assignment>)>,
    later_units: usize,
}

impl Planned {
    pub async fn of(coordinator: &Coordinator, sql: &str) -> Result<Self> {
        let mut last = Instant::now();
        let mut lap = || std::mem::replace(&mut last, Instant::now()).elapsed();
        let Waves { first, later } = coordinator.plan(sql).await?.waves()?.remove(0);
        let mut planned = Self { waves: [(lap(), first)].into(), later_units: 0 };
        if let Some((units, mut later)) = later {
            planned.later_units = units;
            while let Some(wave) = later.try_next().await? {
                planned.waves.push_back((lap(), wave.assignments));
            }
        }
        Ok(planned)
    }

    pub fn units(&self) -> impl Iterator<Item = &WorkUnit> {
        self.waves.iter().flat_map(|(_, wave)| wave).map(|assignment| &assignment.unit)
    }
}

/// In seconds since the statement arrived.
pub struct Report {
    /// When each worker sent its last rows.
    pub ends: Vec<f64>,
    /// When the coordinator had finished too.
    pub end: f64,
    /// Real time spent in the schedule.
    pub scheduling: Duration,
}

/// The coordinator's time.
struct Clock {
    /// When it has done all that has reached it.
    now: f64,
    /// What a real second counts for.
    charge: f64,
    scheduling: Duration,
}

impl Clock {
    fn spend(&mut self, time: Duration) {
        self.now += self.charge * time.as_secs_f64();
    }

    /// Calls the schedule about something that arrived at this time.
    fn call<T>(&mut self, arrival: f64, work: impl FnOnce(f64) -> T) -> T {
        self.now = self.now.max(arrival);
        let started = Instant::now();
        let (outcome, time) = (work(self.now), started.elapsed());
        self.scheduling += time;
        self.spend(time);
        outcome
    }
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

    fn take(&mut self, action: Action, sent_at: f64) {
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
                    ready_at: sent_at + LATENCY,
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

/// Runs a scan of whole row groups, and checks that each row is delivered once. A real second on the coordinator counts
/// for `charge` seconds. With 0, a run can be repeated exactly.
pub fn run(mut planned: Planned, fates: &[Fate], pipelines: usize, charge: f64) -> Result<Report> {
    let key = |unit: &WorkUnit| (unit.file.path.clone(), unit.row_group);
    let mut owed: HashMap<(Arc<str>, RowGroupId), _> =
        planned.units().map(|unit| (key(unit), unit.rows.span())).collect();
    let all = (0..fates.len() * pipelines).map(|_| Pipeline::default()).collect();
    let mut world =
        World { fates, width: pipelines, pipelines: all, events: BTreeSet::new(), places: HashMap::new(), now: 0.0 };
    let (mut ends, mut review_at) = (vec![0.0; fates.len()], 0.0);
    let mut clock = Clock { now: 0.0, charge, scheduling: Duration::ZERO };
    let (planning, first) = planned.waves.pop_front().unwrap_or_default();
    clock.spend(planning);
    let mut schedule = clock.call(0.0, |_| Schedule::new(first, vec![pipelines; fates.len()], false));
    clock.call(0.0, |_| schedule.expect(planned.later_units));
    while !schedule.is_done() {
        let actions = clock.call(world.now, |now| schedule.actions(now));
        actions.into_iter().for_each(|action| world.take(action, clock.now));
        let next = world.events.first().copied();
        // As on a coordinator, the markers that have arrived come before the next wave.
        if next.is_none_or(|(due, _)| due as f64 / 1e9 > clock.now)
            && let Some((planning, wave)) = planned.waves.pop_front()
        {
            clock.spend(planning);
            clock.call(0.0, |_| schedule.add(wave));
            if planned.waves.is_empty() {
                schedule.expect(0);
            }
            continue;
        }
        let (due, at) = next.ok_or_else(|| Error::internal("work was left without a worker"))?;
        if review_at < (due as f64 / 1e9).max(clock.now) {
            world.now = world.now.max(review_at.min(due as f64 / 1e9));
            clock.call(world.now, |now| schedule.review(now));
            review_at = Schedule::next_review(clock.now);
            continue;
        }
        world.now = due as f64 / 1e9;
        let (worker, running) = (at / pipelines, &mut world.pipelines[at].batches[0]);
        if matches!(fates[worker], Fate::Killed(time) | Fate::Frozen(time) if world.now >= time) {
            let error = Error::new(ErrorKind::WorkerLost, "a simulated failure");
            clock.call(world.now, |now| schedule.fail(running.batch, error, now))?;
            continue;
        }
        let unit = &running.units[running.at.unit];
        let sent =
            unit.rows.within(running.at.row..if running.next.row > 0 { running.next.row } else { u64::MAX }).span();
        match owed.get_mut(&key(unit)) {
            Some(rest) if rest.start == sent.start => rest.start = sent.end,
            _ => return Err(Error::internal("rows were lost or repeated")),
        }
        clock.call(world.now, |now| schedule.commit(running.batch, running.next, now))?;
        (running.at, ends[worker]) = (running.next, world.now);
        if running.at.unit < running.units.len() {
            world.proceed(at);
        }
    }
    clock.call(0.0, |_| drop(schedule));
    match owed.values().all(|rest| rest.is_empty()) {
        true => Ok(Report { ends, end: clock.now, scheduling: clock.scheduling }),
        false => Err(Error::internal("rows were never delivered")),
    }
}
