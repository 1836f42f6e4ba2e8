//! Which units to ask of which worker, and what to do when one fails or lags. A state machine without I/O, whose
//! caller gives the time in seconds.
//!
//! Units leave in batches, each one request and its stream. A unit is in one open batch at most, and a
//! batch that is closed takes no more markers, which is why every row is delivered once.

mod queues;
mod rates;
mod stragglers;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::work::{Position, WorkUnit};
use rates::Rates;

use self::queues::{Queues, Replicas};
use super::assign::Assignment;

/// One runs while the next is on its way.
const BATCHES_PER_PIPELINE: usize = 2;
/// A worker's open batches are together this share of what it has left, so that the last ones are small.
const OPEN_SHARE: f64 = 0.2;
const MIN_BATCH_WEIGHT: f64 = (4 << 20) as f64;
/// A unit fails once each of its replicas has broken off this many times in a row.
const MAX_FAILURES: usize = 3;

/// Estimating takes time for each worker, and one batch changes little in a large cluster. So estimates are kept for
/// as many turns as there are workers, divided by this.
const WORKERS_PER_TURN: usize = 8;

pub enum Action {
    Start(Request),
    /// Its stream is of no more use.
    Stop(usize),
}

pub struct Request {
    pub batch: usize,
    pub worker: usize,
    pub units: Vec<WorkUnit>,
    /// About how many such batches each of the worker's pipelines has to go.
    pub requests_left: u64,
    /// How many of the worker's streams in a row have broken.
    pub failures: usize,
}

struct Unit {
    /// Its rows are those that no closed batch has delivered.
    assignment: Assignment,
    replicas: Replicas,
    weight: f64,
    begun: bool,
}

/// A unit in an open batch, with all that a marker needs. In a large scan, the [`Unit`] is in none of the CPU's caches.
struct Sent {
    unit: usize,
    /// These three follow the markers.
    span: Range<u64>,
    weight: f64,
    begun: bool,
}

struct UnitBatch {
    worker: usize,
    /// Those not yet finished.
    units: VecDeque<Sent>,
    committed: Position,
    weight: f64,
}

#[derive(Clone, Default)]
struct WorkerState {
    batches: BTreeSet<usize>,
    /// Of its open batches.
    weight: f64,
    failures: usize,
    /// Whether it has lost batches for being slow.
    is_straggler: bool,
}

impl WorkerState {
    /// A worker gets only units that have no replica with a lower penalty.
    fn penalty(&self) -> usize {
        2 * self.failures + usize::from(self.is_straggler)
    }
}

/// What has been estimated from the markers so far.
#[derive(Default)]
struct Outlook {
    /// Each worker's weight per second.
    rates: Vec<f64>,
    balanced_finish: f64,
    turns_left: usize,
}

pub struct Schedule {
    units: Vec<Unit>,
    queues: Queues,
    rates: Rates,
    outlook: Outlook,
    workers: Vec<WorkerState>,
    batches: BTreeMap<usize, UnitBatch>,
    opened: usize,
    /// Whether work follows the workers' speed. Otherwise each gets all of its own at once.
    adaptive: bool,
    may_adapt: bool,
    /// Whether more units are to be added.
    expects_more: bool,
    damaged: HashSet<(Arc<str>, usize)>,
    /// Workers that may have room for a batch.
    waking: BTreeSet<usize>,
    actions: Vec<Action>,
    /// Units that were asked for again after a failure, and that were taken from a slow worker.
    pub retried: u64,
    pub moved: u64,
}

impl Schedule {
    /// With `stay`, a unit leaves its assigned worker only if that fails.
    pub fn new(assignments: Vec<Assignment>, pipelines: Vec<usize>, stay: bool) -> Self {
        let workers = pipelines.len();
        let mut schedule = Self {
            units: Vec::new(),
            queues: Queues::new(workers),
            rates: Rates::new(pipelines),
            outlook: Outlook::default(),
            workers: vec![WorkerState::default(); workers],
            batches: BTreeMap::new(),
            opened: 0,
            adaptive: false,
            // A lone worker's units stay anyway, and it needs them in batches to use all its pipelines.
            may_adapt: !stay || workers == 1,
            expects_more: false,
            damaged: HashSet::new(),
            waking: BTreeSet::new(),
            actions: Vec::new(),
            retried: 0,
            moved: 0,
        };
        schedule.add(assignments);
        schedule
    }

    /// Up to this many more units will be added. It is not done until that is 0.
    pub fn expect(&mut self, units: usize) {
        self.units.reserve_exact(units);
        self.expects_more = units > 0;
    }

    pub fn add(&mut self, assignments: Vec<Assignment>) {
        self.units.reserve(assignments.len());
        for assignment in assignments {
            let workers = assignment.replicas.iter().map(|replica| replica.worker);
            let replicas = match self.units.last() {
                Some(last) if Arc::ptr_eq(&last.assignment.replicas, &assignment.replicas) => last.replicas.clone(),
                Some(last) if workers.clone().eq(last.replicas.iter().copied()) => last.replicas.clone(),
                _ => workers.collect(),
            };
            let (at, home, weight) = (self.units.len(), assignment.worker, assignment.weight());
            self.adaptive |= self.may_adapt && (replicas.len() > 1 || self.rates.pipelines[home] > 1);
            let first_choice =
                if assignment.preferred().is_empty() { replicas.clone() } else { assignment.preferred().into() };
            self.units.push(Unit { weight, assignment, replicas, begun: false });
            // With no sound replica left, it is sent all the same, and fails the scan with its worker's own error.
            if self.workers[home].penalty() == 0 || !self.requeue(at) {
                self.queues.push(at, weight, home, &first_choice);
            }
        }
        self.wake_all();
    }

    pub fn is_done(&self) -> bool {
        self.batches.is_empty() && self.queues.count == 0 && !self.expects_more
    }

    pub fn is_open(&self, batch: usize) -> bool {
        self.batches.contains_key(&batch)
    }

    /// Whether [`Self::review`] can change anything.
    pub fn is_adaptive(&self) -> bool {
        self.adaptive
    }

    fn wake_all(&mut self) {
        self.waking.extend(0..self.workers.len());
        self.outlook.turns_left = 0;
    }

    /// What to do now. Call it after every other call.
    pub fn actions(&mut self, now: f64) -> Vec<Action> {
        if !self.waking.is_empty() {
            let mut outlook = std::mem::take(&mut self.outlook);
            if outlook.turns_left == 0 {
                let (rates, turns_left) = (self.rates.by_worker(now), self.workers.len().div_ceil(WORKERS_PER_TURN));
                outlook = Outlook { balanced_finish: self.balanced_finish(&rates), rates, turns_left };
            }
            // In rounds of one batch each, so that no worker takes from another that has yet to start.
            while !self.waking.is_empty() {
                for worker in std::mem::take(&mut self.waking) {
                    if self.open_next(worker, &outlook, now) {
                        self.waking.insert(worker);
                    }
                }
            }
            self.outlook = Outlook { turns_left: outlook.turns_left - 1, ..outlook };
        }
        std::mem::take(&mut self.actions)
    }

    /// Takes an open batch's commit marker, and returns how many units it is the first to deliver rows of.
    pub fn commit(&mut self, id: usize, next: Position, now: f64) -> Result<u64> {
        let in_order = |batch: &&mut UnitBatch| {
            batch.committed < next && next <= Position { unit: batch.committed.unit + batch.units.len(), row: 0 }
        };
        let batch = self.batches.get_mut(&id).filter(in_order);
        let batch = batch.ok_or_else(|| Error::internal("a worker's commit marker is out of order"))?;
        let (mut begun, mut done) = (0, 0.0);
        for sent in batch.units.drain(..next.unit - batch.committed.unit) {
            begun += u64::from(!sent.begun);
            done += sent.weight;
        }
        if let Some(sent) = batch.units.front_mut().filter(|_| next.row > 0) {
            let Range { start, end } = sent.span;
            sent.span.start = next.row.clamp(start, end);
            let part = sent.weight * (sent.span.start - start) as f64 / ((end - start) as f64 + 1.0);
            begun += u64::from(!std::mem::replace(&mut sent.begun, true));
            (sent.weight, done) = (sent.weight - part, done + part);
        }
        (batch.committed, batch.weight) = (next, batch.weight - done);
        let (worker, finished) = (batch.worker, batch.units.is_empty());
        self.rates.credit(worker, done, now);
        self.workers[worker].weight -= done;
        if std::mem::take(&mut self.workers[worker].failures) > 0 {
            self.wake_all();
        }
        if finished {
            self.close(id, now);
        }
        Ok(begun)
    }

    /// An open batch's stream has failed. The error comes back if no other try can help.
    pub fn fail(&mut self, id: usize, error: Error, now: f64) -> Result<()> {
        let worker = self.batches[&id].worker;
        let in_batch = |path: &&str| self.batches[&id].units.iter().any(|sent| self.path(sent.unit).as_ref() == *path);
        let broken = match error.file().filter(in_batch) {
            _ if error.kind() == ErrorKind::WorkerLost => {
                self.workers[worker].failures += 1;
                self.workers[worker].batches.clone()
            }
            Some(path) if error.blames_the_copy() => {
                self.damaged.insert((path.into(), worker));
                BTreeSet::from([id])
            }
            _ => return Err(error),
        };
        let mut left: Vec<usize> = broken.into_iter().flat_map(|id| self.close(id, now)).collect();
        self.retried += left.len() as u64;
        // Its waiting units too, which keeps a lone worker's in order.
        left.extend(self.queues.take(worker, worker, &|_| true, f64::INFINITY));
        left.sort_unstable();
        for at in left {
            if !self.requeue(at) {
                return Err(error.in_file(self.path(at)));
            }
        }
        self.wake_all();
        Ok(())
    }

    fn path(&self, unit: usize) -> &Arc<str> {
        &self.units[unit].assignment.unit.file.path
    }

    fn is_damaged(&self, worker: usize, unit: usize) -> bool {
        !self.damaged.is_empty() && self.damaged.contains(&(self.path(unit).clone(), worker))
    }

    /// Puts a unit with the most reliable of its replicas, and then the least loaded. False if none is left.
    fn requeue(&mut self, at: usize) -> bool {
        let usable = |&worker: &usize| self.workers[worker].failures < MAX_FAILURES && !self.is_damaged(worker, at);
        let load = |worker: usize| (self.queues.weight[worker] + self.workers[worker].weight) as u64;
        let rank =
            |&worker: &usize| (self.workers[worker].penalty(), load(worker) / self.rates.pipelines[worker] as u64);
        let replicas: Replicas = self.units[at].replicas.iter().copied().filter(usable).collect();
        let Some(home) = replicas.iter().copied().min_by_key(rank) else { return false };
        self.queues.push(at, self.units[at].weight, home, &replicas);
        self.waking.insert(home);
        true
    }

    /// Opens a batch of the worker's own units, or of those of a neighbour that is further behind.
    fn open_next(&mut self, worker: usize, Outlook { rates, balanced_finish, .. }: &Outlook, now: f64) -> bool {
        let (slots, own) = (BATCHES_PER_PIPELINE * self.rates.pipelines[worker], &self.workers[worker]);
        if own.batches.len() >= slots || self.queues.count == 0 {
            return false;
        }
        self.queues.rank();
        let workers = &self.workers;
        let allowed = |replicas: &[usize]| {
            own.penalty() == 0 || replicas.iter().all(|&at| workers[at].penalty() >= own.penalty())
        };
        let time_left = |home: usize| (self.queues.weight[home] + workers[home].weight) / rates[home];
        // Each home's lead in seconds. A batch may close the gap to a neighbour, and no more.
        let urgency = |home: usize| match home {
            _ if home == worker => Some(time_left(worker) * OPEN_SHARE / slots as f64),
            _ if workers[home].penalty() > own.penalty() => Some(f64::INFINITY),
            _ if self.adaptive && !workers[home].batches.is_empty() => Some(time_left(home) - time_left(worker)),
            _ => None,
        };
        let Some((home, gap)) = self.queues.most_urgent(worker, &allowed, urgency) else { return false };
        let fair = balanced_finish * rates[worker] * OPEN_SHARE / slots as f64;
        let closing = if home == worker { fair } else { gap / (1.0 / rates[worker] + 1.0 / rates[home]) };
        let enough = if self.adaptive { fair.min(closing).max(MIN_BATCH_WEIGHT) } else { f64::INFINITY };
        let mut taken = self.queues.take(worker, home, &allowed, enough);
        let damaged = Vec::from_iter(taken.extract_if(.., |at| self.is_damaged(worker, *at)));
        // A unit with no sound copy left is sent all the same, and fails the scan with its worker's own error.
        taken.extend(damaged.into_iter().filter(|&at| !self.requeue(at)));
        self.open(worker, taken, now);
        true
    }

    /// How long the rest would take if it were spread evenly.
    fn balanced_finish(&self, rates: &[f64]) -> f64 {
        let left = self.queues.weight.iter().zip(&self.workers).map(|(waiting, state)| waiting + state.weight);
        left.sum::<f64>() / rates.iter().sum::<f64>()
    }

    fn open(&mut self, worker: usize, units: Vec<usize>, now: f64) {
        if units.is_empty() {
            return;
        }
        let (id, weight) = (self.opened, units.iter().map(|&at| self.units[at].weight).sum::<f64>());
        let copy = |&at: &usize| self.units[at].assignment.unit_at(worker);
        let state = &mut self.workers[worker];
        state.batches.insert(id);
        state.weight += weight;
        let to_go = (self.queues.weight[worker] + state.weight) / self.rates.pipelines[worker] as f64;
        let (requests_left, failures) = (((to_go / weight) as u64).max(1), state.failures);
        self.actions.push(Action::Start(Request {
            batch: id,
            worker,
            units: units.iter().map(copy).collect(),
            requests_left,
            failures,
        }));
        let sent = |unit: usize| {
            let Unit { assignment, weight, begun, .. } = &self.units[unit];
            Sent { unit, span: assignment.unit.rows.span(), weight: *weight, begun: *begun }
        };
        let units = units.into_iter().map(sent).collect();
        self.batches.insert(id, UnitBatch { worker, units, committed: Position::default(), weight });
        self.rates.set_busy(worker, true, now);
        self.opened += 1;
    }

    /// Returns the units that it had not finished.
    fn close(&mut self, id: usize, now: f64) -> Vec<usize> {
        let Some(batch) = self.batches.remove(&id) else { return Vec::new() };
        let state = &mut self.workers[batch.worker];
        state.batches.remove(&id);
        state.weight = if state.batches.is_empty() { 0.0 } else { state.weight - batch.weight };
        self.rates.set_busy(batch.worker, !state.batches.is_empty(), now);
        self.waking.insert(batch.worker);
        self.actions.push(Action::Stop(id));
        if let Some(sent) = batch.units.front().filter(|_| batch.committed.row > 0) {
            let unit = &mut self.units[sent.unit];
            unit.assignment.unit.rows = unit.assignment.unit.rows.within(batch.committed.row..u64::MAX);
            (unit.weight, unit.begun) = (sent.weight, sent.begun);
        }
        batch.units.iter().map(|sent| sent.unit).collect()
    }
}
