//! Which worker each unit is first meant for.

use std::cmp::Reverse;
use std::sync::Arc;

use pagescan_cluster::stores::is_url;
use pagescan_protocol::work::WorkUnit;
use serde::{Deserialize, Serialize};

use super::rendezvous;
use crate::cluster::{Member, Replica, Workers};

/// What a unit costs besides its bytes, as bytes.
const OVERHEAD: u64 = 4096;
/// About how many times as fast a GPU goes through what it has cached.
const CACHED_SPEED: u64 = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub unit: WorkUnit,
    /// Its file's position in the snapshot.
    pub file: usize,
    pub replicas: Arc<[Replica]>,
    /// The worker of one of the replicas.
    pub worker: usize,
    /// The workers whose GPUs have it cached. If there are any, it goes to no other while they do well.
    pub holders: Vec<usize>,
    /// For part of an object, the worker whose share it is. Unless it has holders, the same goes for that worker.
    pub owner: Option<usize>,
}

impl Assignment {
    pub fn new(unit: WorkUnit, file: usize, replicas: Arc<[Replica]>) -> Self {
        Self { unit, file, worker: replicas[0].worker, replicas, holders: Vec::new(), owner: None }
    }

    /// With the stamp of this worker's copy.
    pub fn unit_at(&self, worker: usize) -> WorkUnit {
        let mut unit = self.unit.clone();
        unit.file.stamp = self.replicas.iter().find(|replica| replica.worker == worker).map_or(0, |own| own.stamp);
        unit
    }

    pub fn weight(&self) -> f64 {
        let speed = if self.holders.is_empty() { 1 } else { CACHED_SPEED };
        (self.unit.bytes / speed).saturating_add(OVERHEAD) as f64
    }

    /// Empty if any replica will do.
    pub fn preferred(&self) -> &[usize] {
        if self.holders.is_empty() { self.owner.as_slice() } else { &self.holders }
    }

    /// The workers that it may be given to at first.
    fn choices(&self) -> impl Iterator<Item = usize> {
        let all = self.replicas.iter().map(|replica| replica.worker);
        all.filter(|worker| self.preferred().is_empty() || self.preferred().contains(worker))
    }
}

/// Gives each unit to the replica whose pipelines have the least to do, counting other queries' work. Units with
/// the least choice go first, and among those the largest. They keep their order.
pub fn assign(mut assignments: Vec<Assignment>, workers: &Workers) -> Vec<Assignment> {
    let names = Vec::from_iter(workers.iter().enumerate().map(|(at, member)| rendezvous::name(at, member.id())));
    for assignment in assignments.iter_mut().filter(|assignment| is_url(&assignment.unit.file.path)) {
        let WorkUnit { file, row_group, .. } = &assignment.unit;
        let running = assignment.replicas.iter().map(|replica| replica.worker).filter(|&at| !workers[at].is_lost());
        assignment.owner = rendezvous::owner(&file.path, row_group.0, running.map(|at| (at, names[at])));
    }
    let mut order: Vec<&mut Assignment> = assignments.iter_mut().collect();
    order.sort_by_cached_key(|assignment| (assignment.choices().count(), Reverse(assignment.unit.bytes)));
    let load = |member: &Arc<Member>| match member.is_lost() {
        true => f64::INFINITY,
        false => member.load.bytes() as f64 / member.pipelines as f64,
    };
    let mut loads: Vec<f64> = workers.iter().map(load).collect();
    for assignment in order {
        let choices = assignment.choices();
        assignment.worker = choices.min_by(|&one, &other| loads[one].total_cmp(&loads[other])).unwrap_or_default();
        loads[assignment.worker] += assignment.weight() / workers[assignment.worker].pipelines as f64;
    }
    assignments
}
