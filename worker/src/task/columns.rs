//! Decoded columns of the same rows, each in arrays of whatever lengths its decoder chose.

use std::collections::{BTreeMap, VecDeque};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use pagescan_protocol::expr::Expr;

use crate::Result;

/// DataFusion's batch size.
pub const BATCH_ROWS: usize = 8192;

pub struct Columns {
    rows: u64,
    arrays: BTreeMap<usize, VecDeque<ArrayRef>>,
}

/// Some rows of every column, by position in the scan.
pub struct Piece<'a> {
    pub rows: usize,
    pub arrays: BTreeMap<usize, ArrayRef>,
    /// Results that later expressions may share.
    pub computed: Vec<(&'a Expr, ArrayRef)>,
    /// Whether `AND` and `OR` compute each term only for the rows that are still undecided.
    pub in_turn: bool,
}

impl Piece<'_> {
    pub fn new(rows: usize, arrays: BTreeMap<usize, ArrayRef>) -> Self {
        Self { rows, arrays, computed: Vec::new(), in_turn: false }
    }
}

impl Columns {
    /// Every column must be given exactly this many rows.
    pub fn new(rows: u64) -> Self {
        Self { rows, arrays: BTreeMap::new() }
    }

    pub fn has(&self, column: usize) -> bool {
        self.arrays.contains_key(&column)
    }

    pub fn append(&mut self, arrays: impl IntoIterator<Item = (usize, ArrayRef)>) {
        for (column, array) in arrays {
            self.arrays.entry(column).or_default().extend((!array.is_empty()).then_some(array));
        }
    }

    /// Cuts all columns at the same rows, without copying.
    pub fn pieces<'a>(mut self) -> impl Iterator<Item = Piece<'a>> {
        std::iter::from_fn(move || {
            let most = self.rows.min(BATCH_ROWS as u64) as usize;
            if most == 0 {
                return None;
            }
            let rows = self.arrays.values().map(|arrays| arrays[0].len()).fold(most, usize::min);
            self.rows -= rows as u64;
            let take = |(&column, arrays): (&usize, &mut VecDeque<ArrayRef>)| {
                let (head, left) = (arrays[0].slice(0, rows), arrays[0].len() - rows);
                if left == 0 {
                    arrays.pop_front();
                } else {
                    arrays[0] = arrays[0].slice(rows, left);
                }
                (column, head)
            };
            Some(Piece::new(rows, self.arrays.iter_mut().map(take).collect()))
        })
    }

    pub fn batches(self, projection: &[usize], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let batch = |piece: Piece| {
            let columns = projection.iter().map(|column| piece.arrays[column].clone()).collect();
            let options = RecordBatchOptions::new().with_row_count(Some(piece.rows));
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        };
        self.pieces().map(batch).collect()
    }
}
