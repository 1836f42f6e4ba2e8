//! What decoders are given and what they give back, whichever device they run on.
//!
//! ```text
//! work unit --bind--> Unit --cut--> Slice, Slice, ... --group--> Task --decode--> Columns, or partial states
//! ```

pub mod columns;
mod cpu_reason;
pub mod partial;
pub mod segments;
pub mod sieve;
pub mod slice;
pub mod unit;

use std::sync::Arc;

pub use cpu_reason::CpuReason;
use pagescan_protocol::reads::SliceReads;
use pagescan_protocol::work::Position;
use slice::Slice;

use crate::Stats;

/// Which device decodes a unit's columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// Everything, for this reason.
    Cpu(CpuReason),
    /// The filter and every column but these, whose surviving rows the CPU decodes, each for its reason.
    Gpu(Vec<(usize, CpuReason)>),
}

/// Consecutive slices that run together, on one thread, and end in one commit marker.
#[derive(Clone)]
pub struct Task {
    pub slices: Vec<Slice>,
    /// The sum of its slices' weights.
    pub weight: f64,
    pub route: Route,
    /// The first row after it.
    pub next: Position,
    /// What it has cost so far.
    pub stats: Stats,
    /// Rows that the GPU cache has ruled out, which its marker reports too.
    pub ruled_out: Vec<SliceReads>,
}

impl Task {
    pub fn can_absorb(&self, other: &Task, max_weight: f64) -> bool {
        let (unit, other_unit) = (&self.slices[0].unit, &other.slices[0].unit);
        let stored_alike = |at: usize| match (unit.stored(at), other_unit.stored(at)) {
            (Some(own), Some(other)) => {
                own.field == other.field && (Arc::ptr_eq(&own.node, &other.node) || own.node == other.node)
            }
            (own, other) => own.is_none() && other.is_none(),
        };
        self.weight + other.weight <= max_weight
            && self.route == other.route
            && (0..unit.sources.len()).all(stored_alike)
    }

    pub fn absorb(&mut self, mut other: Task) {
        self.slices.append(&mut other.slices);
        self.weight += other.weight;
        self.next = other.next;
        self.stats.add(&other.stats);
        self.ruled_out.append(&mut other.ruled_out);
    }
}
