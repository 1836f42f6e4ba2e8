//! A row group's segments, which are what the GPU cache keeps and evicts. They follow from the footer alone, so all
//! columns and all queries agree on them.

use std::ops::Range;

use pagescan_format::footer::Footer;
use pagescan_format::ids::RowGroupId;
use pagescan_format::rows::RowRanges;

/// One column of a segment must fit a lane while it is decoded.
const MAX_ROWS: u64 = 2 << 20;
const MAX_UNCOMPRESSED_BYTES: u64 = 64 << 20;
/// However large a footer says that the rows are.
const MIN_ROWS: u64 = 1024;

#[derive(Debug, Clone, Copy)]
pub struct Segments {
    rows: u64,
    rows_each: u64,
}

impl Segments {
    pub fn of(footer: &Footer, row_group: RowGroupId) -> Self {
        let rows = footer.rows(row_group);
        let bytes = footer.metadata.row_group(row_group.index()).total_byte_size().max(0) as u64;
        let count = rows.div_ceil(MAX_ROWS).max(bytes.div_ceil(MAX_UNCOMPRESSED_BYTES)).max(1);
        Self { rows, rows_each: rows.div_ceil(count).max(MIN_ROWS) }
    }

    pub fn rows_of(self, segment: u64) -> Range<u64> {
        segment * self.rows_each..self.rows.min((segment + 1) * self.rows_each)
    }

    /// Those with any of these rows, in order.
    pub fn holding(self, rows: &RowRanges) -> impl Iterator<Item = u64> + Clone {
        let first_from = move |row: u64| {
            let next = rows.ranges().get(rows.overlapping(&(row..u64::MAX)).start)?;
            Some(next.start.max(row) / self.rows_each)
        };
        std::iter::successors(first_from(0), move |segment| first_from((segment + 1) * self.rows_each))
    }
}
