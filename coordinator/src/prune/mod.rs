//! The coordinator's pruning steps. Each narrows a list of candidates, as a pure function of metadata.

pub mod not_pruned;
pub mod steps;
mod sweep;

use pagescan_format::ids::RowGroupId;
use pagescan_format::rows::RowRanges;
use pagescan_format::statistics::{Absent, LeafBounds, Zone};
use pagescan_format::types::Widening;
use pagescan_protocol::prune::Predicate;
use pagescan_protocol::work::ScanSpec;

use crate::table::{Snapshot, TableFile};

/// Rows of one row group that no step has ruled out yet.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// A position in the snapshot.
    pub file: usize,
    pub row_group: RowGroupId,
    pub rows: RowRanges,
    /// Whether every row is known to match, so that later steps need not look.
    settled: bool,
    absences: Vec<Absence>,
}

/// What a filter has ruled out of one column.
#[derive(Debug, Clone)]
struct Absence {
    /// A position in the predicate's columns.
    column: usize,
    everywhere: Absent,
    /// Each from its row on. Empty if all rows are alike.
    by_row: Vec<(u64, Absent)>,
}

impl Candidate {
    pub fn new(file: usize, row_group: RowGroupId, rows: RowRanges) -> Self {
        Self { file, row_group, rows, settled: false, absences: Vec::new() }
    }
}

/// Where one file's knowledge of one column comes from.
pub enum Bounds<'a> {
    Fixed(Zone),
    Leaf(LeafBounds<'a>),
}

impl Bounds<'_> {
    pub fn zone(&self, row_group: RowGroupId) -> Zone {
        match self {
            Bounds::Fixed(zone) => zone.clone(),
            Bounds::Leaf(leaf) => leaf.of_chunk(row_group),
        }
    }
}

/// A scan's filter, set against a table's files.
pub struct Pruner<'a> {
    pub snapshot: &'a Snapshot,
    pub spec: &'a ScanSpec,
    pub predicate: Predicate,
    no_nan: bool,
}

impl<'a> Pruner<'a> {
    /// `None` if there is nothing to prune by.
    pub fn new(snapshot: &'a Snapshot, spec: &'a ScanSpec, no_nan: bool) -> Option<Self> {
        let filter = spec.filter.as_ref().filter(|_| spec.pruning)?;
        Some(Self { snapshot, spec, predicate: Predicate::new(filter, spec.columns.clone()), no_nan })
    }

    pub fn bounds_of(&self, file: &'a TableFile, column: usize) -> Bounds<'a> {
        let field = self.spec.columns.field(column);
        let Some(found) = file.find(&self.spec.paths[column]) else {
            return Bounds::Fixed(Zone::constant(file.partition_value(field.name()).cloned()));
        };
        match found.flat_leaf().zip(Widening::of_stored(&found.data_type, field.data_type())) {
            Some((leaf, widening)) => Bounds::Leaf(LeafBounds {
                footer: &file.footer,
                leaf,
                file_type: found.data_type,
                widening,
                no_nan: self.no_nan,
            }),
            None => Bounds::Fixed(Zone::UNKNOWN),
        }
    }

    /// One for each of the predicate's columns.
    fn bounds(&self, file: usize) -> Vec<Bounds<'a>> {
        self.predicate.columns.iter().map(|&column| self.bounds_of(&self.snapshot.files[file], column)).collect()
    }

    /// All that is known of the candidate's row group as a whole.
    fn zones(&self, bounds: &[Bounds<'_>], candidate: &Candidate) -> Vec<Zone> {
        let mut zones: Vec<Zone> = bounds.iter().map(|bounds| bounds.zone(candidate.row_group)).collect();
        for absence in &candidate.absences {
            zones[absence.column].values.iter_mut().for_each(|values| values.absent = Some(absence.everywhere.clone()));
        }
        zones
    }
}
