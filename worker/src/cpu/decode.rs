//! Reads and decodes chosen rows of a unit's columns on the CPU.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::Fields;
use bytes::Bytes;
use pagescan_shared::rows::RowRanges;
use pagescan_shared::value::repeated;
use pagescan_shared::work::ScanSpec;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection, RowSelectionPolicy};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::columns::{BATCH_ROWS, Columns};
use super::pages::{LAST_PAGE, SparseChunk};
use crate::files::parquet_file::ParquetFile;
use crate::leaf::schema_of;
use crate::pool::without_panic;
use crate::read::{Host, LoadedChunk, LoadedPage, Loader};
use crate::unit::{Source, StoredColumn, Unit};
use crate::{Error, Result, Settings, Stats};

/// Appends `rows` of the `wanted` columns to `into`, in the table's types.
pub fn columns(
    spec: &ScanSpec,
    unit: &Unit,
    wanted: &[usize],
    rows: &RowRanges,
    settings: &Settings,
    into: &mut Columns,
    stats: &mut Stats,
) -> Result<()> {
    if rows.is_empty() || wanted.is_empty() {
        return Ok(());
    }
    let chunks = wanted.iter().filter_map(|&column| unit.stored(column)).flat_map(|stored| &stored.chunks);
    let request: Vec<_> = chunks.map(|chunk| (chunk, chunk.map.pages_holding(rows))).collect();
    let mut loaded = Loader::new(&unit.file, settings)?.load(&request, &mut Host, stats)?.into_iter();
    for &column in wanted {
        let field = spec.columns.field(column);
        match &unit.sources[column] {
            Source::Constant(value) => {
                let count = rows.count() as usize;
                let full = repeated(value.as_ref(), field.data_type(), count.min(BATCH_ROWS))?;
                for start in (0..count).step_by(BATCH_ROWS) {
                    into.append(column, full.slice(0, BATCH_ROWS.min(count - start)));
                }
            }
            Source::Stored(stored) => {
                let chunks: Vec<_> = loaded.by_ref().take(stored.chunks.len()).collect();
                for array in decode(&unit.file, stored, &chunks, rows)? {
                    let strict = CastOptions { safe: false, ..CastOptions::default() };
                    let widened = cast_with_options(&array, field.data_type(), &strict).map_err(|error| {
                        let message = format!("a value does not fit the table's type {} ({error})", field.data_type());
                        unit.file.locate(Error::invalid(message), stored.chunks[0].id)
                    });
                    into.append(column, widened?);
                }
            }
        }
    }
    Ok(())
}

/// Decodes exactly these rows of one column, from pages that hold them.
pub fn decode(
    file: &ParquetFile,
    column: &StoredColumn,
    loaded: &[LoadedChunk<Bytes>],
    rows: &RowRanges,
) -> Result<Vec<ArrayRef>> {
    blame_last_page(file, column, || {
        let hint = Fields::from(vec![column.field.clone()]);
        let levels = parquet_to_arrow_field_levels(&schema_of(&column.node)?, ProjectionMask::all(), Some(&hint))?;
        let mut arrays = Vec::new();
        for run in runs(column, loaded, rows) {
            let ranges = run.ranges().iter().map(|range| range.start as usize..range.end as usize);
            let selection = RowSelection::from_consecutive_ranges(ranges, run.span().end as usize);
            let group = SparseGroup { file, column, loaded, rows: &run };
            for batch in
                ParquetRecordBatchReader::try_new_with_row_groups(&levels, &group, BATCH_ROWS, Some(selection))?
            {
                arrays.push(batch?.column(0).clone());
            }
        }
        match arrays.iter().map(|array| array.len() as u64).sum::<u64>() {
            decoded if decoded == rows.count() => Ok(arrays),
            decoded => Err(ParquetError::General(format!("found {decoded} of {} rows", rows.count()))),
        }
    })
}

/// Turns a failure of the `parquet` crate, which may be a panic, into an error that names the page.
pub fn blame_last_page<T>(
    file: &ParquetFile,
    column: &StoredColumn,
    job: impl FnOnce() -> Result<T, ParquetError>,
) -> Result<T> {
    LAST_PAGE.set(None);
    let error = match without_panic(job) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(ParquetError::NYI(what))) => Error::unsupported(what),
        Ok(Err(error)) => Error::damaged(format!("decoding failed ({})", last_cause(&error.to_string()))),
        Err(panic) => Error::damaged(format!("decoding failed ({panic})")),
    };
    Err(match LAST_PAGE.get() {
        Some((chunk, page)) => file.locate(error.in_page(page), chunk),
        None => file.locate(error, column.chunks[0].id),
    })
}

/// Each layer of the decoder puts "Some error: " before the cause.
fn last_cause(message: &str) -> &str {
    message.rsplit_once("error: ").map_or(message, |(_, cause)| cause)
}

/// Given a finely mixed selection, the decoder reads every row between those selected, and would fall into
/// a hole. Such a selection is decoded in runs that have none.
fn runs(column: &StoredColumn, loaded: &[LoadedChunk<Bytes>], rows: &RowRanges) -> Vec<RowRanges> {
    if let RowSelectionPolicy::Auto { threshold } = RowSelectionPolicy::default()
        && rows.span().end > (2 * rows.ranges().len() * (threshold + 1)) as u64
    {
        return vec![rows.clone()];
    }
    let mut cuts = vec![0, u64::MAX];
    for (chunk, loaded) in column.chunks.iter().zip(loaded).filter(|(chunk, _)| chunk.map.numbered) {
        let held: Vec<_> = loaded.pages.iter().filter_map(|page| page.id).map(|id| chunk.map.rows_of(id)).collect();
        cuts.extend(held.windows(2).filter(|pair| pair[0].end < pair[1].start).map(|pair| pair[0].end));
    }
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| rows.within(pair[0]..pair[1])).filter(|run| !run.is_empty()).collect()
}

/// One column of one row group, as the decoder asks for it.
struct SparseGroup<'a> {
    file: &'a ParquetFile,
    column: &'a StoredColumn,
    loaded: &'a [LoadedChunk<Bytes>],
    rows: &'a RowRanges,
}

impl RowGroups for SparseGroup<'_> {
    fn num_rows(&self) -> usize {
        self.column.chunks[0].map.rows as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let (chunk, loaded, span) = (&self.column.chunks[leaf], &self.loaded[leaf], self.rows.span());
        let held = |page: &LoadedPage<Bytes>| page.id.map_or(0..0, |id| chunk.map.rows_of(id));
        let first = loaded.pages.partition_point(|page| held(page).end <= span.start);
        let pages = loaded.pages[first..].iter().take_while(|page| held(page).start < span.end);
        let chunk = SparseChunk::new(&self.file.footer, chunk, loaded.dictionary.iter().chain(pages))?;
        Ok(Box::new(OneChunk(Some(Box::new(chunk)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.column.chunks[0].id.row_group.index())))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.footer.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
