//! The CPU path: the `parquet` crate's decoder and Arrow's kernels, on the same slices as the GPU path.

mod adapt;
mod aggregate;
pub mod columns;
pub mod decode;
mod evaluate;
mod int96;
mod levels;
mod pages;
pub mod split_rows;

use arrow::array::{Array, RecordBatch};
use arrow::compute::FilterBuilder;
use pagescan_shared::expr::Expr;
use pagescan_shared::rows::RowRanges;
use pagescan_shared::work::{Output, ScanSpec};

use self::columns::Columns;
use crate::partial::Partials;
use crate::slice::Slice;
use crate::{Result, Settings, Stats};

/// Runs slices. `reason` says why they are not on a GPU.
pub fn run(
    spec: &ScanSpec,
    slices: &[Slice],
    settings: &Settings,
    reason: &str,
    stats: &mut Stats,
) -> Result<Vec<RecordBatch>> {
    let (schema, wanted) = (spec.output_schema(), spec.output_columns());
    let mut batches = Vec::new();
    for slice in slices {
        let before = stats.pages_read;
        let (rows, mut columns) = match &spec.filter {
            Some(filter) => survivors(spec, filter, slice, settings, stats)?,
            None => (slice.rows.clone(), Columns::new(slice.rows.count())),
        };
        let rest: Vec<usize> = wanted.iter().copied().filter(|&column| !columns.has(column)).collect();
        decode::columns(spec, &slice.unit, &rest, &rows, settings, &mut columns, stats)?;
        stats.decoded_on_cpu(stats.pages_read - before, reason);

        match &spec.output {
            Output::Rows(projection) => batches.extend(columns.batches(projection, &schema)?),
            Output::Aggregates(aggregates) => {
                let mut partials = Partials::new(aggregates);
                for piece in columns.pieces() {
                    aggregate::accumulate(aggregates, &piece, &mut partials)?;
                }
                batches.push(partials.finish(schema.clone())?);
            }
        }
    }
    Ok(batches)
}

/// The rows that pass the filter, and their values in those of its columns that the output needs too.
fn survivors(
    spec: &ScanSpec,
    filter: &Expr,
    slice: &Slice,
    settings: &Settings,
    stats: &mut Stats,
) -> Result<(RowRanges, Columns)> {
    let inputs: Vec<usize> = filter.columns().into_iter().collect();
    let mut candidates = Columns::new(slice.rows.count());
    decode::columns(spec, &slice.unit, &inputs, &slice.rows, settings, &mut candidates, stats)?;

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
    kept.into_iter().for_each(|(column, array)| columns.append(column, array));
    Ok((rows, columns))
}
