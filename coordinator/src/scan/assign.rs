//! Which worker gets which unit.

use std::cmp::Reverse;
use std::sync::Arc;

use pagescan_shared::work::WorkUnit;
use serde::{Deserialize, Serialize};

use crate::cluster::Replica;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// Its file's stamp is that of the chosen replica.
    pub unit: WorkUnit,
    /// Its file's position in the snapshot.
    pub file: usize,
    /// Whether an earlier attempt has already delivered the unit's first rows.
    pub resumed: bool,
    replicas: Arc<[Replica]>,
    chosen: usize,
}

impl Assignment {
    pub fn new(unit: WorkUnit, file: usize, replicas: Arc<[Replica]>) -> Self {
        Self { unit, file, resumed: false, replicas, chosen: 0 }
    }

    pub fn holder(&self) -> usize {
        self.replicas[self.chosen].holder
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// Moves on to the next replica, which is the same one if there is no other.
    pub fn fail_over(&mut self) {
        self.choose((self.chosen + 1) % self.replicas.len());
    }

    fn choose(&mut self, replica: usize) {
        self.chosen = replica;
        self.unit.file.stamp = self.replicas[replica].stamp;
    }
}

/// Gives each unit to the least loaded of its holders. Units with the least choice go first, and among those
/// the largest. They keep their order.
pub fn assign(mut assignments: Vec<Assignment>, holders: usize) -> Vec<Assignment> {
    let mut order: Vec<&mut Assignment> = assignments.iter_mut().collect();
    order.sort_by_key(|assignment| (assignment.replicas.len(), Reverse(assignment.unit.bytes)));
    let mut loads = vec![0_u64; holders];
    for assignment in order {
        let lightest = (0..assignment.replicas.len()).min_by_key(|&at| loads[assignment.replicas[at].holder]);
        assignment.choose(lightest.unwrap_or_default());
        let load = &mut loads[assignment.holder()];
        *load = load.saturating_add(assignment.unit.bytes.max(1));
    }
    assignments
}
