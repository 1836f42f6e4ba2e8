//! What pruning narrows: the rows of a row group that may still match.

use pagescan_format::ids::RowGroupId;
use pagescan_format::rows::RowRanges;
use pagescan_format::statistics::Absent;

/// Rows of one row group that no step has ruled out yet.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// A position in the snapshot.
    pub file: usize,
    pub row_group: RowGroupId,
    pub rows: RowRanges,
    /// Whether every row is known to match, so that later steps need not look.
    pub(super) fully_matched: bool,
    pub(super) absences: Vec<Absence>,
}

/// What a filter has ruled out of one column.
#[derive(Debug, Clone)]
pub(super) struct Absence {
    /// A position in the predicate's columns.
    pub column: usize,
    pub everywhere: Absent,
    /// Each from its row on. Empty if all rows are alike.
    pub by_row: Vec<(u64, Absent)>,
}

impl Candidate {
    pub fn new(file: usize, row_group: RowGroupId, rows: RowRanges) -> Self {
        Self { file, row_group, rows, fully_matched: false, absences: Vec::new() }
    }
}
