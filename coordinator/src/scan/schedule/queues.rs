//! Units that wait to be sent, kept so that any of their replicas can find them. A unit's home is the worker that it
//! is meant for.
//!
//! A large cluster has a queue for nearly every file. So those that have units are also kept in order, and taking a batch
//! costs what it takes, and not what there is.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

/// The workers that can serve a unit.
pub type Replicas = Arc<[usize]>;

/// A queue's replicas, length and number. Those with the fewest replicas go first, and then the fullest, which leaves
/// every neighbour something to help with.
type Rank = (usize, Reverse<usize>, usize);

struct Queue {
    home: usize,
    replicas: Replicas,
    /// Each with its weight.
    units: VecDeque<(usize, f64)>,
    /// Its length when it was last ranked.
    ranked: usize,
}

pub struct Queues {
    /// One for each home and set of replicas.
    queues: Vec<Queue>,
    numbers: HashMap<(usize, Replicas), usize>,
    /// The queues that were last added to, which have the same replicas. The units of a file come together.
    recent: Vec<usize>,
    /// Those whose lengths have changed since they were ranked.
    changed: Vec<usize>,
    /// For each home, its queues that have units.
    own: Vec<BTreeSet<Rank>>,
    /// For each worker, the queues of other homes that have units which it can serve, sorted by home.
    reach: Vec<Vec<(usize, Vec<usize>)>>,
    /// By home.
    pub weight: Vec<f64>,
    pub count: usize,
}

impl Queues {
    pub fn new(workers: usize) -> Self {
        Self {
            queues: Vec::new(),
            numbers: HashMap::new(),
            recent: Vec::new(),
            changed: Vec::new(),
            own: vec![BTreeSet::new(); workers],
            reach: vec![Vec::new(); workers],
            weight: vec![0.0; workers],
            count: 0,
        }
    }

    /// `home` is one of `replicas`.
    pub fn push(&mut self, unit: usize, weight: f64, home: usize, replicas: &Replicas) {
        let number = self.number(home, replicas);
        let queue = &mut self.queues[number];
        if queue.units.len() == queue.ranked {
            self.changed.push(number);
        }
        queue.units.push_back((unit, weight));
        self.weight[home] += weight;
        self.count += 1;
    }

    fn number(&mut self, home: usize, replicas: &Replicas) -> usize {
        if self.recent.first().is_some_and(|&number| self.queues[number].replicas != *replicas) {
            self.recent.clear();
        }
        if let Some(&number) = self.recent.iter().find(|&&number| self.queues[number].home == home) {
            return number;
        }
        let number = *self.numbers.entry((home, replicas.clone())).or_insert_with(|| {
            self.queues.push(Queue { home, replicas: replicas.clone(), units: VecDeque::new(), ranked: 0 });
            self.queues.len() - 1
        });
        self.recent.push(number);
        number
    }

    /// Brings the order up to date with what has been pushed.
    pub fn rank(&mut self) {
        for number in self.changed.drain(..) {
            let Queue { home, replicas, units, ranked } = &mut self.queues[number];
            let (home, before, now) = (*home, std::mem::replace(ranked, units.len()), units.len());
            if before > 0 {
                self.own[home].remove(&(replicas.len(), Reverse(before), number));
            }
            if now > 0 {
                self.own[home].insert((replicas.len(), Reverse(now), number));
            }
            for &neighbour in replicas.iter().filter(|&&other| other != home && (before > 0) != (now > 0)) {
                let reach = &mut self.reach[neighbour];
                match reach.binary_search_by_key(&home, |(other, _)| *other) {
                    Err(at) => reach.insert(at, (home, vec![number])),
                    Ok(at) if now > 0 => reach[at].1.push(number),
                    Ok(at) if reach[at].1.len() == 1 => drop(reach.remove(at)),
                    Ok(at) => reach[at].1.retain(|&other| other != number),
                }
            }
        }
    }

    /// Of the homes with a unit that `worker` can serve, among replicas that `allowed` accepts, the one with the greatest
    /// `urgency`, unless that is negative. Call [`Self::rank`] first.
    pub fn most_urgent(
        &self,
        worker: usize,
        allowed: &impl Fn(&[usize]) -> bool,
        urgency: impl Fn(usize) -> Option<f64>,
    ) -> Option<(usize, f64)> {
        let is_open = |number: &usize| allowed(&self.queues[*number].replicas);
        let has_own = self.own[worker].iter().any(|(.., number)| is_open(number));
        let mut best = urgency(worker).filter(|_| has_own).map(|own| (worker, own));
        for (home, numbers) in &self.reach[worker] {
            let to_beat = best.map_or(0.0, |(_, urgency)| urgency);
            if let Some(own) = urgency(*home).filter(|&own| own >= to_beat && numbers.iter().any(is_open)) {
                best = Some((*home, own));
            }
        }
        best
    }

    /// Takes such units from one home, by their queues' ranks, until they weigh `enough`.
    pub fn take(&mut self, worker: usize, home: usize, allowed: &impl Fn(&[usize]) -> bool, enough: f64) -> Vec<usize> {
        self.rank();
        let mut shared = Vec::new();
        if let Ok(at) = self.reach[worker].binary_search_by_key(&home, |(other, _)| *other) {
            let rank = |&at: &usize| (self.queues[at].replicas.len(), Reverse(self.queues[at].ranked), at);
            shared.extend(self.reach[worker][at].1.iter().map(rank));
            shared.sort_unstable();
        }
        let (mut taken, mut total) = (Vec::new(), 0.0);
        for &(.., number) in shared.iter().chain(self.own[home].iter().take_while(|_| home == worker)) {
            if !taken.is_empty() && total >= enough {
                break;
            }
            let queue = &mut self.queues[number];
            if allowed(&queue.replicas) {
                self.changed.push(number);
                while (taken.is_empty() || total < enough)
                    && let Some((unit, weight)) = queue.units.pop_front()
                {
                    taken.push(unit);
                    total += weight;
                }
            }
        }
        self.rank();
        self.weight[home] -= total;
        self.count -= taken.len();
        taken.sort_unstable();
        taken
    }
}
