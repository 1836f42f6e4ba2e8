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

/// Finds the [`Assignment::owner`] of each part of an object.
pub fn find_owners(assignments: &mut [Assignment], workers: &Workers) {
    let names = Vec::from_iter(workers.iter().enumerate().map(|(at, member)| rendezvous::name(at, member.id())));
    let files = assignments.chunk_by_mut(|one, next| one.file == next.file);
    for assignment in files.filter(|units| is_url(&units[0].unit.file.path)).flatten() {
        let WorkUnit { file, row_group, .. } = &assignment.unit;
        let running = assignment.replicas.iter().map(|replica| replica.worker).filter(|&at| !workers[at].is_lost());
        assignment.owner = rendezvous::owner(&file.path, row_group.0, running.map(|at| (at, names[at])));
    }
}

/// What each worker's pipelines have to do, counting other queries' work.
#[derive(Debug, Clone)]
pub struct Balance {
    loads: Vec<f64>,
    pipelines: Vec<f64>,
}

impl Balance {
    pub fn new(workers: &Workers) -> Self {
        let load = |member: &Arc<Member>| match member.is_lost() {
            true => f64::INFINITY,
            false => member.load.bytes() as f64 / member.pipelines as f64,
        };
        let pipelines = workers.iter().map(|member| member.pipelines as f64).collect();
        Self { loads: workers.iter().map(load).collect(), pipelines }
    }

    /// Gives each unit to the replica that has the least. Units with the least choice go first, and among those the
    /// largest. They keep their order.
    pub fn assign(&mut self, assignments: &mut [Assignment]) {
        let mut order: Vec<&mut Assignment> = assignments.iter_mut().collect();
        order.sort_by_cached_key(|assignment| (assignment.choices().count(), Reverse(assignment.unit.bytes)));
        for assignment in order {
            let lightest = assignment.choices().min_by(|&one, &other| self.loads[one].total_cmp(&self.loads[other]));
            assignment.worker = lightest.unwrap_or_default();
            self.loads[assignment.worker] += assignment.weight() / self.pipelines[assignment.worker];
        }
    }
}
