//! From a table's rows to the host.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryArray, BooleanArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use bytes::Bytes;
use pagescan_format::value::Value;
use pagescan_kernels::abi::{Cell, Ptr, THREADS, View};
use pagescan_kernels::{HostBytes, Lane};

use super::layout::Column;
use super::table::Table;
use crate::gpu::stop::Stop;
use crate::task::CpuReason;
use crate::task::columns::BATCH_ROWS;

/// A join can repeat one long text in any number of rows, so no more than this is fetched at once, unless one row has more.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Some rows of a table.
struct Fetched<'a> {
    table: &'a Table,
    words: HostBytes,
    count: usize,
    /// The bytes of each of the wanted columns that has text.
    texts: Vec<Option<Buffer>>,
}

impl<'a> Fetched<'a> {
    /// The first of these rows, or all if their text is not too long.
    fn new(lane: &mut Lane, table: &'a Table, rows: &Range<u32>, columns: &[usize]) -> Result<Self, Stop> {
        lane.begin()?;
        // SAFETY: the rows are the table's.
        let words = unsafe { lane.download(&[(table.row(rows.start), rows.len() * table.layout.row_bytes())]) }?;
        let mut own =
            Self { table, words: words.into_iter().next().expect("one region"), count: rows.len(), texts: Vec::new() };
        let is_text = |&column: &usize| table.layout.columns[column].cell == Cell::Text;
        let (mut total, room) = (0, MAX_TEXT_BYTES.min(lane.device_bytes() / 2));
        let lengths =
            Vec::from_iter(columns.iter().copied().filter(is_text).map(|at| table.layout.columns[at].word + 1));
        let fits = |row: &&[u64]| {
            total += lengths.iter().map(|&word| row[word] as usize + 2 * size_of::<View>()).sum::<usize>();
            total <= room
        };
        own.count = own.rows().take_while(fits).count().max(1);
        let regions = columns.iter().copied().filter(is_text).map(|column| own.gather(lane, column));
        let regions = regions.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: `gather` has allocated each.
        let mut texts = if regions.is_empty() { Vec::new() } else { unsafe { lane.download(&regions) }? }.into_iter();
        let buffer = |(words, length): (Vec<u128>, usize)| Buffer::from_vec(words).slice_with_length(0, length);
        let mut next = || texts.next().map(HostBytes::into_parts).map(buffer);
        own.texts = columns.iter().map(|column| if is_text(column) { next() } else { None }).collect();
        Ok(own)
    }

    /// Puts a column's texts side by side.
    fn gather(&self, lane: &mut Lane, column: usize) -> Result<(Ptr, usize), Stop> {
        let views = Vec::from_iter(self.cells(column).map(|cell| View { data: Ptr(cell[0]), length: cell[1] }));
        let mut total = 0;
        let start = |block: &[View]| {
            let before = total;
            total += block.iter().map(|view| view.length).sum::<u64>();
            before
        };
        let starts = Vec::from_iter(views.chunks(THREADS as usize).map(start));
        let total = i32::try_from(total).map_err(|_| Stop::PoolFull)? as usize;
        let (uploaded, offsets, bytes) =
            (lane.upload(&views)?, lane.allocate(4 * views.len() + 4)?, lane.allocate(total)?);
        // SAFETY: the text of a table lasts as long as the table, and the rest has just been sized.
        unsafe { lane.gather_strings(uploaded, views.len(), &starts, offsets, bytes) }?;
        Ok((bytes, total))
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = &[u64]> {
        self.words.typed::<u64>().chunks_exact(self.table.layout.words()).take(self.count)
    }

    /// For each row, its words from the column's on.
    fn cells(&self, column: usize) -> impl ExactSizeIterator<Item = &[u64]> {
        let word = self.table.layout.columns[column].word;
        self.rows().map(move |row| &row[word..])
    }

    fn validity(&self, column: usize) -> impl Iterator<Item = bool> {
        self.rows().map(move |row| row[column / 64] >> (column % 64) & 1 == 1)
    }

    fn array(&self, column: usize, text: Option<&Buffer>) -> Result<ArrayRef, ArrowError> {
        let (Column { data_type, cell, .. }, cells) = (&self.table.layout.columns[column], self.cells(column));
        let nulls = Some(NullBuffer::from_iter(self.validity(column))).filter(|nulls| nulls.null_count() > 0);
        let rows = cells.len();
        if let Some(text) = text {
            let offsets = OffsetBuffer::from_lengths(cells.map(|cell| cell[1] as usize));
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            return cast_with_options(&BinaryArray::try_new(offsets, text.clone(), nulls)?, data_type, &strict);
        }
        let values = match (data_type, cell, data_type.primitive_width()) {
            (DataType::Boolean, ..) => {
                return Ok(Arc::new(BooleanArray::new(
                    BooleanBuffer::from_iter(cells.map(|cell| cell[0] != 0)),
                    nulls,
                )));
            }
            (DataType::Float32, ..) => Buffer::from_iter(cells.map(|cell| f64::from_bits(cell[0]) as f32)),
            (_, Cell::Wide, _) => Buffer::from_iter(cells.map(|cell| i128::from(cell[1]) << 64 | i128::from(cell[0]))),
            (.., Some(16)) => Buffer::from_iter(cells.map(|cell| i128::from(cell[0] as i64))),
            (.., Some(1)) => Buffer::from_iter(cells.map(|cell| cell[0] as u8)),
            (.., Some(2)) => Buffer::from_iter(cells.map(|cell| cell[0] as u16)),
            (.., Some(4)) => Buffer::from_iter(cells.map(|cell| cell[0] as u32)),
            _ => Buffer::from_iter(cells.map(|cell| cell[0])),
        };
        Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
    }

    fn batch(&self, columns: &[usize]) -> Result<RecordBatch, ArrowError> {
        let arrays = columns.iter().zip(&self.texts).map(|(&column, text)| self.array(column, text.as_ref()));
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let fields = Vec::from_iter(arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows().len()));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
    }
}

/// These columns of the first of these rows, which are taken off the range. The table has no totals.
pub fn batches(
    lane: &mut Lane,
    table: &Table,
    rows: &mut Range<u32>,
    columns: &[usize],
) -> Result<Vec<RecordBatch>, Stop> {
    // Such as text that is not UTF-8. The CPU's decoder will name the page that holds it.
    let all = Fetched::new(lane, table, rows, columns)?
        .batch(columns)
        .map_err(|_| Stop::NeedsCpu(CpuReason::InvalidValues))?;
    let count = all.num_rows();
    rows.start += count as u32;
    Ok((0..count).step_by(BATCH_ROWS).map(|start| all.slice(start, BATCH_ROWS.min(count - start))).collect())
}

/// One column of a few rows, unless their text is too long.
pub fn values(
    lane: &mut Lane,
    table: &Table,
    rows: Range<u32>,
    column: usize,
) -> Result<Option<Vec<Option<Value>>>, Stop> {
    let fetched = Fetched::new(lane, table, &rows, &[column])?;
    let mut text = Bytes::copy_from_slice(fetched.texts[0].as_deref().unwrap_or_default());
    let Column { data_type, cell: kind, .. } = &table.layout.columns[column];
    let value = |(cell, is_valid): (&[u64], bool)| {
        is_valid.then(|| match kind {
            Cell::Signed if *data_type == DataType::Boolean => Value::Bool(cell[0] != 0),
            Cell::Signed => Value::Int((cell[0] as i64).into()),
            Cell::Unsigned => Value::Int(cell[0].into()),
            Cell::Wide => Value::Int(i128::from(cell[1]) << 64 | i128::from(cell[0])),
            Cell::Double => Value::Float(f64::from_bits(cell[0])),
            Cell::Text => Value::Bytes(text.split_to(cell[1] as usize)),
        })
    };
    Ok((fetched.count == rows.len()).then(|| fetched.cells(column).zip(fetched.validity(column)).map(value).collect()))
}
