//! Finds the rows of a slice that pass the scan's filter and its key filters. Each of those tests decodes its columns only
//! for the rows that the tests before it have left.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{Field, Schema};
use pagescan_format::rows::RowRanges;
use pagescan_protocol::work::ScanSpec;

use super::{decode, evaluate};
use crate::pages::PageSource;
use crate::task::columns::{BATCH_ROWS, Columns, Piece};
use crate::task::sieve::{Sieve, Test};
use crate::task::slice::Slice;
use crate::{Result, Stats};

/// With their values in those of the tests' columns that the output needs too.
pub fn find(
    spec: &ScanSpec,
    sieve: &Sieve,
    slice: &Slice,
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<(RowRanges, Columns)> {
    let (mut rows, mut columns, tests) = (slice.rows.clone(), Columns::new(slice.rows.count()), sieve.tests(spec));
    for (at, &test) in tests.iter().enumerate() {
        let missing = Vec::from_iter(test.columns().into_iter().filter(|&column| !columns.has(column)));
        columns.append(decode::columns(spec, &slice.unit, &missing, &rows, false, source, stats)?);
        let pieces = Vec::from_iter(columns.pieces());
        let verdicts = pieces.iter().map(|piece| passing(test, piece)).collect::<Result<Vec<_>>>()?;

        let (before, mut first) = (rows.count(), 0);
        rows = rows.select(verdicts.iter().flat_map(|passed| {
            let start = first;
            first += passed.len() as u64;
            passed.set_slices().map(move |(from, to)| start + from as u64..start + to as u64)
        }));
        let after = rows.count();
        sieve.observe(test, before, after, stats);
        let needed = tests[at + 1..].iter().flat_map(|later| later.columns()).chain(spec.output_columns()).collect();
        columns = kept(pieces, verdicts, &needed, after)?;
        if after == 0 {
            break;
        }
    }
    Ok((rows, columns))
}

fn passing(test: Test<'_>, piece: &Piece) -> Result<BooleanBuffer> {
    Ok(match test {
        Test::Filter(filter) => {
            let verdicts = evaluate::boolean(filter, piece)?;
            verdicts.nulls().map_or(verdicts.values().clone(), |valid| verdicts.values() & valid.inner())
        }
        Test::Keys(_, filter) => filter.keys.may_hold(&piece.arrays[&filter.column]),
    })
}

/// The passing `rows` of the `needed` columns, in full batches as the decoder will give the other columns.
fn kept(pieces: Vec<Piece>, verdicts: Vec<BooleanBuffer>, needed: &BTreeSet<usize>, rows: u64) -> Result<Columns> {
    let mut columns = Columns::new(rows);
    let own = pieces.iter().take(1).flat_map(|piece| &piece.arrays).filter(|(column, _)| needed.contains(column));
    let (wanted, fields): (Vec<usize>, Vec<Field>) =
        own.map(|(&column, array)| (column, Field::new("", array.data_type().clone(), true))).unzip();
    if rows == 0 || wanted.is_empty() {
        return Ok(columns);
    }
    let schema = Arc::new(Schema::new(fields));
    let mut batches = BatchCoalescer::new(schema.clone(), BATCH_ROWS.min(rows as usize));
    for (piece, passed) in pieces.into_iter().zip(verdicts) {
        let arrays = wanted.iter().map(|column| piece.arrays[column].clone()).collect();
        batches
            .push_batch_with_filter(RecordBatch::try_new(schema.clone(), arrays)?, &BooleanArray::new(passed, None))?;
    }
    batches.finish_buffered_batch()?;
    while let Some(batch) = batches.next_completed_batch() {
        columns.append(wanted.iter().copied().zip(batch.columns().iter().cloned()));
    }
    Ok(columns)
}
