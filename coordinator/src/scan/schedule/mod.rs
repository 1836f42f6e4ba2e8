//! Which units to ask of which worker, and what to do when one fails or lags. A state machine without I/O, whose
//! caller gives the time in seconds.
//!
//! Units leave in lots. A unit is in one open lot at most, and a lot that is closed takes no more markers, which
//! is why every row is delivered once.

mod queues;
pub mod rates;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::work::{Position, WorkUnit};
use rates::Pace;

use self::queues::{Queues, Servers};
use super::assign::Assignment;

/// One runs while the next is on its way.
const LOTS_PER_PIPELINE: usize = 2;
/// A worker's open lots are together this share of what it has left, so that the last ones are small.
const OPEN_SHARE: f64 = 0.2;
const MIN_LOT_WEIGHT: f64 = (4 << 20) as f64;
/// A unit fails once each of its holders has broken off this many times in a row.
const MAX_STRIKES: usize = 3;
/// A worker loses its lots if others would be twice as fast, and this many seconds more.
const WORTH_MOVING: f64 = 0.02;
/// What a lot is expected to take while no worker has finished anything.
const BLIND_GUESS: f64 = 1.0;

pub enum Order {
    Start(Request),
    /// Its stream is of no more use.
    Stop(usize),
}

pub struct Request {
    pub lot: usize,
    pub worker: usize,
    pub units: Vec<WorkUnit>,
    /// About how many such lots each of the worker's pipelines has to go.
    pub lots: u64,
    /// How many of the worker's streams in a row have broken.
    pub strikes: usize,
}

struct Unit {
    /// Its rows are those not yet delivered.
    assignment: Assignment,
    servers: Servers,
    weight: f64,
    begun: bool,
}

struct Lot {
    worker: usize,
    /// Those not yet finished.
    units: VecDeque<usize>,
    committed: Position,
    weight: f64,
}

#[derive(Clone, Default)]
struct Standing {
    lots: BTreeSet<usize>,
    /// Of its open lots.
    weight: f64,
    strikes: usize,
    /// Whether it has lost lots for being slow.
    overtaken: bool,
}

impl Standing {
    /// A worker gets only units for which there is none in less doubt.
    fn doubt(&self) -> usize {
        2 * self.strikes + usize::from(self.overtaken)
    }
}

pub struct Schedule {
    units: Vec<Unit>,
    queues: Queues,
    pace: Pace,
    workers: Vec<Standing>,
    lots: BTreeMap<usize, Lot>,
    opened: usize,
    /// Whether work follows the workers' speed. Otherwise each gets all of its own at once.
    paced: bool,
    damaged: HashSet<(Arc<str>, usize)>,
    /// Workers that may have room for a lot.
    waking: BTreeSet<usize>,
    orders: Vec<Order>,
    /// Units that were asked for again after a failure, and that were taken from a slow worker.
    pub retried: u64,
    pub moved: u64,
}

impl Schedule {
    /// With `stay`, a unit leaves its assigned worker only if that fails.
    pub fn new(assignments: Vec<Assignment>, pipelines: Vec<usize>, stay: bool) -> Self {
        let has_choice = |assignment: &Assignment| assignment.replicas.len() > 1 || pipelines[assignment.holder] > 1;
        let (paced, workers) = (!stay && assignments.iter().any(has_choice), pipelines.len());
        let (mut units, mut queues) = (Vec::<Unit>::with_capacity(assignments.len()), Queues::new(workers));
        for assignment in assignments {
            let servers = match units.last() {
                Some(last) if Arc::ptr_eq(&last.assignment.replicas, &assignment.replicas) => last.servers.clone(),
                _ => assignment.replicas.iter().map(|replica| replica.holder).collect(),
            };
            queues.push(units.len(), assignment.weight(), assignment.holder, &servers);
            units.push(Unit { weight: assignment.weight(), assignment, servers, begun: false });
        }
        Self {
            units,
            queues,
            pace: Pace::new(pipelines),
            workers: vec![Standing::default(); workers],
            lots: BTreeMap::new(),
            opened: 0,
            paced,
            damaged: HashSet::new(),
            waking: (0..workers).collect(),
            orders: Vec::new(),
            retried: 0,
            moved: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.lots.is_empty() && self.queues.count == 0
    }

    pub fn is_open(&self, lot: usize) -> bool {
        self.lots.contains_key(&lot)
    }

    /// Whether [`Self::review`] can change anything.
    pub fn is_paced(&self) -> bool {
        self.paced
    }

    /// A scan is reviewed less often as it goes on.
    pub fn next_review(now: f64) -> f64 {
        now + (now / 50.0).clamp(0.005, 0.25)
    }

    /// Looks for workers that lag.
    pub fn review(&mut self, now: f64) {
        let rates = self.pace.rates(now);
        let horizon = self.pace.usual_rate(now).map(|_| self.horizon(&rates));
        for worker in 0..self.workers.len() {
            if self.paced && !self.workers[worker].lots.is_empty() {
                self.overtake(worker, &rates, horizon, now);
            }
        }
        self.wake_all();
    }

    fn wake_all(&mut self) {
        self.waking.extend(0..self.workers.len());
    }

    /// What to do now. Call it after every other call.
    pub fn orders(&mut self, now: f64) -> Vec<Order> {
        if !self.waking.is_empty() {
            let rates = self.pace.rates(now);
            // In rounds of one lot each, so that no worker takes from another that has yet to start.
            while !self.waking.is_empty() {
                for worker in std::mem::take(&mut self.waking) {
                    if self.feed(worker, &rates, now) {
                        self.waking.insert(worker);
                    }
                }
            }
        }
        std::mem::take(&mut self.orders)
    }

    /// Takes an open lot's commit marker, and returns how many units it is the first to deliver rows of.
    pub fn commit(&mut self, id: usize, next: Position, now: f64) -> Result<u64> {
        let in_order = |lot: &&mut Lot| {
            lot.committed < next && next <= Position { unit: lot.committed.unit + lot.units.len(), row: 0 }
        };
        let lot = self.lots.get_mut(&id).filter(in_order);
        let lot = lot.ok_or_else(|| Error::internal("a worker's commit marker is out of order"))?;
        let (mut begun, mut done) = (0, 0.0);
        for at in lot.units.drain(..next.unit - lot.committed.unit) {
            begun += u64::from(!self.units[at].begun);
            done += self.units[at].weight;
        }
        if let Some(unit) = lot.units.front().filter(|_| next.row > 0).map(|&at| &mut self.units[at]) {
            let rows = &mut unit.assignment.unit.rows;
            let before = std::mem::replace(rows, rows.within(next.row..u64::MAX)).count();
            let part = unit.weight * (before - rows.count()) as f64 / (before + 1) as f64;
            begun += u64::from(!std::mem::replace(&mut unit.begun, true));
            (unit.weight, done) = (unit.weight - part, done + part);
        }
        (lot.committed, lot.weight) = (next, lot.weight - done);
        let (worker, finished) = (lot.worker, lot.units.is_empty());
        self.pace.credit(worker, done, now);
        self.workers[worker].weight -= done;
        if std::mem::take(&mut self.workers[worker].strikes) > 0 {
            self.wake_all();
        }
        if finished {
            self.close(id, now);
        }
        Ok(begun)
    }

    /// An open lot's stream has failed. The error comes back if no other try can help.
    pub fn fail(&mut self, id: usize, error: Error, now: f64) -> Result<()> {
        let worker = self.lots[&id].worker;
        let in_lot = |path: &&str| self.lots[&id].units.iter().any(|&at| self.path(at).as_ref() == *path);
        let broken = match error.file().filter(in_lot) {
            _ if error.kind() == ErrorKind::WorkerLost => {
                self.workers[worker].strikes += 1;
                self.workers[worker].lots.clone()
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

    /// Puts a unit with the most reliable of its holders, and then the least loaded. False if none is left.
    fn requeue(&mut self, at: usize) -> bool {
        let usable = |&worker: &usize| self.workers[worker].strikes < MAX_STRIKES && !self.is_damaged(worker, at);
        let load = |worker: usize| (self.queues.weight[worker] + self.workers[worker].weight) as u64;
        let rank = |&worker: &usize| (self.workers[worker].doubt(), load(worker) / self.pace.pipelines[worker] as u64);
        let servers: Servers = self.units[at].servers.iter().copied().filter(usable).collect();
        let Some(home) = servers.iter().copied().min_by_key(rank) else { return false };
        self.queues.push(at, self.units[at].weight, home, &servers);
        self.waking.insert(home);
        true
    }

    /// Opens a lot of the worker's own units, or of those of a neighbour that is further behind.
    fn feed(&mut self, worker: usize, rates: &[f64], now: f64) -> bool {
        let (slots, own) = (LOTS_PER_PIPELINE * self.pace.pipelines[worker], &self.workers[worker]);
        if own.lots.len() >= slots || self.queues.count == 0 {
            return false;
        }
        let workers = &self.workers;
        let allowed =
            |servers: &[usize]| own.doubt() == 0 || servers.iter().all(|&at| workers[at].doubt() >= own.doubt());
        let time_left = |home: usize| (self.queues.weight[home] + workers[home].weight) / rates[home];
        // Each home's lead in seconds. A lot may close the gap to a neighbour, and no more.
        let urgency = |home: usize| match home {
            _ if home == worker => Some(time_left(worker) * OPEN_SHARE / slots as f64),
            _ if workers[home].doubt() > own.doubt() => Some(f64::INFINITY),
            _ if self.paced && !workers[home].lots.is_empty() => Some(time_left(home) - time_left(worker)),
            _ => None,
        };
        let homes = self.queues.homes(worker, &allowed).filter_map(|home| Some((home, urgency(home)?)));
        let most_urgent = homes.filter(|&(_, gap)| gap >= 0.0).max_by(|one, other| one.1.total_cmp(&other.1));
        let Some((home, gap)) = most_urgent else { return false };
        let fair = self.horizon(rates) * rates[worker] * OPEN_SHARE / slots as f64;
        let closing = if home == worker { fair } else { gap / (1.0 / rates[worker] + 1.0 / rates[home]) };
        let enough = if self.paced { fair.min(closing).max(MIN_LOT_WEIGHT) } else { f64::INFINITY };
        let taken = self.queues.take(worker, home, &allowed, enough);
        let (taken, damaged): (Vec<_>, Vec<_>) = taken.into_iter().partition(|&at| !self.is_damaged(worker, at));
        // A unit with no sound copy left is sent all the same, and fails the scan with its holder's own error.
        let hopeless: Vec<usize> = damaged.into_iter().filter(|&at| !self.requeue(at)).collect();
        self.open(worker, [taken, hopeless].concat(), now);
        true
    }

    /// Takes back the lots of a worker that would hold up the scan's end, where others can serve them.
    /// There is no `horizon` while no worker has finished anything.
    fn overtake(&mut self, worker: usize, rates: &[f64], horizon: Option<f64>, now: f64) {
        let own = &self.workers[worker];
        let (busy, silence) = self.pace.busy_and_silent(worker, now);
        let (known, horizon) = (horizon.is_some(), horizon.unwrap_or(0.0));
        // An estimate says little about times far longer than it was made in.
        let expected = if known { silence.max((own.weight / rates[worker]).min(4.0 * busy)) } else { silence };
        if expected < horizon + WORTH_MOVING {
            return;
        }
        let lot_weight = own.weight / own.lots.len().min(self.pace.pipelines[worker]) as f64;
        let time_at = |other: usize| match known {
            true => lot_weight * self.pace.pipelines[other] as f64 / rates[other],
            false if self.workers[other].lots.is_empty() => BLIND_GUESS,
            false => f64::INFINITY,
        };
        let is_faster = |other: usize| expected > horizon + 2.0 * time_at(other) + WORTH_MOVING;
        let is_sound = |other: usize, at| {
            other != worker && self.workers[other].doubt() == 0 && is_faster(other) && !self.is_damaged(other, at)
        };
        let movable = |&at: &usize| self.units[at].servers.iter().any(|&other| is_sound(other, at));
        let late: Vec<usize> = own.lots.iter().copied().filter(|id| self.lots[id].units.iter().any(movable)).collect();
        self.workers[worker].overtaken |= !late.is_empty();
        for id in late {
            for at in self.close(id, now) {
                self.queues.push(at, self.units[at].weight, worker, &self.units[at].servers);
                self.moved += 1;
            }
        }
    }

    /// How long the rest would take if it were spread evenly.
    fn horizon(&self, rates: &[f64]) -> f64 {
        let left = self.queues.weight.iter().zip(&self.workers).map(|(waiting, standing)| waiting + standing.weight);
        left.sum::<f64>() / rates.iter().sum::<f64>()
    }

    fn open(&mut self, worker: usize, units: Vec<usize>, now: f64) {
        if units.is_empty() {
            return;
        }
        let (id, weight) = (self.opened, units.iter().map(|&at| self.units[at].weight).sum::<f64>());
        let copy = |&at: &usize| {
            let Assignment { unit, replicas, .. } = &self.units[at].assignment;
            let mut unit = unit.clone();
            unit.file.stamp = replicas.iter().find(|replica| replica.holder == worker).map_or(0, |own| own.stamp);
            unit
        };
        let standing = &mut self.workers[worker];
        standing.lots.insert(id);
        standing.weight += weight;
        let to_go = (self.queues.weight[worker] + standing.weight) / self.pace.pipelines[worker] as f64;
        let (lots, strikes) = (((to_go / weight) as u64).max(1), standing.strikes);
        self.orders.push(Order::Start(Request {
            lot: id,
            worker,
            units: units.iter().map(copy).collect(),
            lots,
            strikes,
        }));
        self.lots.insert(id, Lot { worker, units: units.into(), committed: Position::default(), weight });
        self.pace.set_busy(worker, true, now);
        self.opened += 1;
    }

    /// Returns the units that it had not finished.
    fn close(&mut self, id: usize, now: f64) -> VecDeque<usize> {
        let Some(lot) = self.lots.remove(&id) else { return VecDeque::new() };
        let standing = &mut self.workers[lot.worker];
        standing.lots.remove(&id);
        standing.weight = if standing.lots.is_empty() { 0.0 } else { standing.weight - lot.weight };
        self.pace.set_busy(lot.worker, !standing.lots.is_empty(), now);
        self.waking.insert(lot.worker);
        self.orders.push(Order::Stop(id));
        lot.units
    }
}
