//! Units that wait to be sent, kept so that any of their replicas can find them. A unit's home is the worker that it
//! is meant for.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

/// The workers that can serve a unit.
pub type Replicas = Arc<[usize]>;

struct Queue {
    replicas: Replicas,
    /// Each with its weight.
    units: VecDeque<(usize, f64)>,
}

pub struct Queues {
    /// One for each home and set of replicas.
    queues: Vec<Queue>,
    numbers: HashMap<(usize, Replicas), usize>,
    /// For each worker, the queues that it can serve, by their home.
    reach: Vec<BTreeMap<usize, Vec<usize>>>,
    /// By home.
    pub weight: Vec<f64>,
    pub count: usize,
}

impl Queues {
    pub fn new(workers: usize) -> Self {
        let (reach, weight) = (vec![BTreeMap::new(); workers], vec![0.0; workers]);
        Self { queues: Vec::new(), numbers: HashMap::new(), reach, weight, count: 0 }
    }

    /// `home` is one of `replicas`.
    pub fn push(&mut self, unit: usize, weight: f64, home: usize, replicas: &Replicas) {
        let number = *self.numbers.entry((home, replicas.clone())).or_insert_with(|| {
            replicas.iter().for_each(|&replica| self.reach[replica].entry(home).or_default().push(self.queues.len()));
            self.queues.push(Queue { replicas: replicas.clone(), units: VecDeque::new() });
            self.queues.len() - 1
        });
        self.queues[number].units.push_back((unit, weight));
        self.weight[home] += weight;
        self.count += 1;
    }

    /// The homes with a unit that `worker` can serve, among replicas that `allowed` accepts.
    pub fn homes(&self, worker: usize, allowed: &impl Fn(&[usize]) -> bool) -> impl Iterator<Item = usize> {
        let open = |&number: &usize| !self.queues[number].units.is_empty() && allowed(&self.queues[number].replicas);
        self.reach[worker].iter().filter(move |(_, numbers)| numbers.iter().any(open)).map(|(&home, _)| home)
    }

    /// Takes such units from one home, until they weigh `enough`. Those with the fewest replicas go first, and
    /// then those of the fullest queue, which leaves every neighbour something to help with.
    pub fn take(&mut self, worker: usize, home: usize, allowed: &impl Fn(&[usize]) -> bool, enough: f64) -> Vec<usize> {
        let mut numbers = self.reach[worker].get(&home).cloned().unwrap_or_default();
        numbers.retain(|&number| !self.queues[number].units.is_empty() && allowed(&self.queues[number].replicas));
        numbers
            .sort_by_key(|&number| (self.queues[number].replicas.len(), usize::MAX - self.queues[number].units.len()));
        let (mut taken, mut total) = (Vec::new(), 0.0);
        for number in numbers {
            while (taken.is_empty() || total < enough)
                && let Some((unit, weight)) = self.queues[number].units.pop_front()
            {
                taken.push(unit);
                total += weight;
            }
        }
        self.weight[home] -= total;
        self.count -= taken.len();
        taken.sort_unstable();
        taken
    }
}
