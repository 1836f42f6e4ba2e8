//! The CPU path: the `parquet` crate's decoder and Arrow's kernels, on the same slices as the GPU path.

pub mod adapt;
mod aggregate;
mod calendar;
mod convert;
pub mod decode;
pub mod evaluate;
mod sparse_chunk;
mod sparse_group;

use arrow::array::{Array, RecordBatch};
use arrow::compute::FilterBuilder;
use pagescan_format::rows::RowRanges;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::work::{Output, ScanSpec};

use crate::pages::PageSource;
use crate::task::CpuReason;
use crate::task::columns::{BATCH_ROWS, Columns};
use crate::task::slice::Slice;
use crate::{Result, Stats};

/// Runs slices. `reason` says why they are not on a GPU. Only with `in_own_pool` may other threads of the
/// caller's pool be asked to help: a GPU's thread that waited for them could start a second task on one lane.
pub fn run(
    spec: &ScanSpec,
    slices: &[Slice],
    source: PageSource<'_>,
    reason: &CpuReason,
    in_own_pool: bool,
    stats: &mut Stats,
) -> Result<Vec<RecordBatch>> {
    let (schema, wanted) = (spec.output_schema(), spec.output_columns());
    let mut batches = Vec::new();
    for slice in slices {
        let before = stats.pages_read;
        let (rows, mut columns) = match &spec.filter {
            Some(filter) => survivors(spec, filter, slice, source, stats)?,
            None => (slice.rows.clone(), Columns::new(slice.rows.count())),
        };
        let rest: Vec<usize> = wanted.iter().copied().filter(|&column| !columns.has(column)).collect();
        // For a few rows, the time goes on a page of each column, and no other slice shares it.
        let spread = in_own_pool && rows.count() <= BATCH_ROWS as u64;
        columns.append(decode::columns(spec, &slice.unit, &rest, &rows, spread, source, stats)?);
        reason.count_decoded(stats.pages_read - before, stats);

        match &spec.output {
            Output::Rows(projection) => batches.extend(columns.batches(projection, &schema)?),
            Output::Aggregates(aggregation) => batches.extend(aggregate::run(aggregation, columns, &schema)?),
        }
    }
    Ok(batches)
}

/// The rows that pass the filter, and their values in those of its columns that the output needs too.
fn survivors(
    spec: &ScanSpec,
    filter: &Expr,
    slice: &Slice,
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<(RowRanges, Columns)> {
    let inputs: Vec<usize> = filter.columns().into_iter().collect();
    let mut candidates = Columns::new(slice.rows.count());
    candidates.append(decode::columns(spec, &slice.unit, &inputs, &slice.rows, false, source, stats)?);

    let reused = &filter.columns() & &spec.output_columns();
    let (mut kept, mut positions, mut first) = (Vec::new(), Vec::new(), 0);
    for piece in candidates.pieces() {
        let verdicts = evaluate::boolean(filter, &piece)?;
        let passed = verdicts.nulls().map_or(verdicts.values().clone(), |valid| verdicts.values() & valid.inner());
        positions.extend(passed.set_slices().map(|(start, end)| first + start as u64..first + end as u64));
        first += piece.rows as u64;
        let selection = FilterBuilder::new(&verdicts).build();
        for &column in &reused {
            kept.push((column, selection.filter(&piece.arrays[&column])?));
        }
    }
    let rows = slice.rows.select(positions);
    let mut columns = Columns::new(rows.count());
    columns.append(kept);
    Ok((rows, columns))
}
