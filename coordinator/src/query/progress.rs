//! Follows what a query's scans read, here and in its stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::DistributedLeafExec;
use pagescan_protocol::stats::Stats;
use parking_lot::Mutex;

use super::Planned;
use crate::indexing::{IndexExec, Progress};
use crate::scan::ScanExec;
use crate::scan::progress::{Footprint, Stretches};
use crate::stages::Staged;

const MAX_PICTURES: usize = 16;

/// What was planned for one scan, and what has come of it.
#[derive(Debug, Clone)]
pub struct Picture {
    pub location: String,
    pub columns: SchemaRef,
    pub stretches: Stretches,
    /// For each stretch, the row groups that pruning left.
    pub planned: Vec<u64>,
    pub footprint: Footprint,
}

struct Scan {
    id: u64,
    blank: Picture,
    here: Arc<Mutex<Footprint>>,
}

/// It keeps no plan alive, since plans can be large.
#[derive(Default)]
pub struct Reading {
    /// Of planning, and of the scans that [`Self::settle`] has let go of.
    stats: Stats,
    rows: u64,
    candidate_rows: u64,
    scans: Vec<Scan>,
    indexing: Option<Arc<Mutex<Progress>>>,
    pub staged: Option<Arc<Staged>>,
    /// What each worker last said of the scans in its stages.
    pub elsewhere: BTreeMap<usize, Vec<(u64, Footprint)>>,
}

impl Reading {
    pub fn of(planned: &Planned) -> Self {
        let staged = planned.context.session_config().get_extension();
        let mut reading = Self { stats: planned.stats.clone(), staged, ..Self::default() };
        let mut nodes: Vec<&Arc<dyn ExecutionPlan>> = vec![&planned.plan];
        while let Some(node) = nodes.pop() {
            nodes.extend(node.children().into_iter().rev());
            nodes.extend(node.downcast_ref().map(DistributedLeafExec::original));
            if let Some(scan) = node.downcast_ref() {
                reading.follow(scan);
            }
            if let Some(IndexExec { progress, .. }) = node.downcast_ref() {
                reading.indexing = Some(progress.clone());
            }
        }
        reading
    }

    fn follow(&mut self, scan: &ScanExec) {
        let stretches = scan.stretches();
        let mut planned = vec![0; stretches.count() as usize];
        for assignment in scan.plan.assignments.iter() {
            planned[stretches.holding(assignment.unit.ordinal) as usize] += 1;
            self.candidate_rows = self.candidate_rows.saturating_add(assignment.unit.rows.count());
        }
        let (location, columns) = (scan.plan.location.clone(), scan.plan.spec.columns.clone());
        let blank = Picture { location, columns, stretches, planned, footprint: Footprint::default() };
        self.scans.push(Scan { id: scan.plan.tag.scan, blank, here: scan.footprint.clone() });
    }

    /// The statistics so far, and the share of the candidate rows that have been dealt with.
    pub fn so_far(&self) -> (Stats, f64) {
        let (mut stats, mut rows) = (self.stats.clone(), self.rows);
        if let Some(indexing) = self.indexing.as_ref().map(|progress| progress.lock()) {
            stats.add(&indexing.stats);
            return (stats, indexing.bytes_done as f64 / indexing.bytes.max(1) as f64);
        }
        let mut add = |footprint: &Footprint| {
            stats.add(&footprint.stats);
            rows += footprint.rows;
        };
        self.scans.iter().for_each(|scan| add(&scan.here.lock()));
        self.elsewhere.values().flatten().for_each(|(_, footprint)| add(footprint));
        (stats, (rows as f64 / self.candidate_rows.max(1) as f64).min(1.0))
    }

    pub fn pictures(&self) -> Vec<Picture> {
        let picture = |scan: &Scan| {
            let mut footprint = scan.here.lock().clone();
            let own = self.elsewhere.values().flatten().filter(|(id, _)| *id == scan.id);
            own.for_each(|(_, other)| footprint.add(other));
            Picture { footprint, ..scan.blank.clone() }
        };
        self.scans.iter().take(MAX_PICTURES).map(picture).collect()
    }

    /// Once nothing more will be read, this bounds its size whatever the number of scans and workers.
    pub fn settle(&mut self) {
        self.staged = None;
        for (id, footprint) in std::mem::take(&mut self.elsewhere).into_values().flatten() {
            self.scans.iter().filter(|scan| scan.id == id).take(1).for_each(|scan| scan.here.lock().add(&footprint));
        }
        for scan in self.scans.drain(self.scans.len().min(MAX_PICTURES)..) {
            let footprint = scan.here.lock();
            self.stats.add(&footprint.stats);
            self.rows += footprint.rows;
        }
    }
}
