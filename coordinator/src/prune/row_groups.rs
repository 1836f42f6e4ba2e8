//! Prunes by partition values and by the statistics in footers.

use pagescan_shared::ids::{ChunkId, RowGroupId};
use pagescan_shared::rows::RowRanges;

use super::Predicate;
use super::zone::{Bounds, Zone};
use crate::table::TableFile;

/// Rows of one row group that no step has ruled out yet. Never empty.
pub struct Candidate<'a> {
    pub file: &'a TableFile,
    pub row_group: RowGroupId,
    pub rows: RowRanges,
    /// Whether every row is known to match, so that later steps need not look.
    pub settled: bool,
}

impl Candidate<'_> {
    pub fn is_whole(&self) -> bool {
        self.rows.count() == self.file.footer.rows(self.row_group)
    }
}

/// A reader of bounds for each of the predicate's columns.
pub(super) fn bounds<'a>(file: &'a TableFile, predicate: &Predicate<'_>) -> Vec<Bounds<'a>> {
    predicate.columns.iter().map(|&column| Bounds::new(file, predicate.schema.field(column))).collect()
}

pub(super) fn zones(bounds: &[Bounds<'_>], row_group: RowGroupId) -> Vec<Zone> {
    let zone = |bounds: &Bounds<'_>| match bounds {
        Bounds::Fixed(zone) => zone.clone(),
        Bounds::Leaf(leaf) => leaf.of_chunk(ChunkId { row_group, leaf: leaf.leaf }),
    };
    bounds.iter().map(zone).collect()
}

pub fn prune<'a>(files: &'a [TableFile], predicate: Option<&Predicate<'_>>) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for file in files {
        let judged = predicate.map(|predicate| (predicate, bounds(file, predicate)));
        for row_group in file.footer.row_groups() {
            let rows = RowRanges::from(0..file.footer.rows(row_group));
            let outcomes = judged.as_ref().map(|(predicate, bounds)| predicate.judge(&zones(bounds, row_group)));
            if !rows.is_empty() && outcomes.is_none_or(|outcomes| outcomes.can_be_true) {
                candidates.push(Candidate {
                    file,
                    row_group,
                    rows,
                    settled: outcomes.is_none_or(|outcomes| outcomes.is_always_true()),
                });
            }
        }
    }
    candidates
}
