//! Decodes the commonest pages itself: numbers or dictionary codes without nulls. Each row there has a known place, so
//! the rows that a filter has dropped cost nothing, where the `parquet` crate would decode them too.
//!
//! It gives no verdict of its own. Whatever it does not expect, damage included, it leaves to that crate.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryViewBuilder, StringViewArray, UInt32Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowNativeType, DataType};
use bytes::Bytes;
use pagescan_format::page::header::Encoding;
use pagescan_format::rows::RowRanges;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;

use crate::metadata::parquet_file::ParquetFile;
use crate::pages::decompress::DecompressedPage;
use crate::pages::{Chunk, LoadedChunk, LoadedPage};
use crate::task::columns::BATCH_ROWS;
use crate::task::unit::StoredColumn;

/// With so many more entries than rows, a dictionary is not worth checking whole.
const ENTRIES_PER_PICK: u64 = 16;

/// Exactly these rows of one column, from pages that hold them.
pub fn decode(
    file: &ParquetFile,
    column: &StoredColumn,
    loaded: &[LoadedChunk<Bytes>],
    rows: &RowRanges,
) -> Option<Vec<ArrayRef>> {
    let ([chunk], [loaded]) = (&column.chunks[..], loaded) else { return None };
    let (stored, data_type) = (file.footer.chunk(chunk.id), column.field.data_type());
    let is_text = stored.column_type() == Physical::BYTE_ARRAY;
    let is_known = |page: &LoadedPage<Bytes>| {
        page.header.encoding.uses_dictionary() || (page.header.encoding == Encoding::PLAIN && !is_text)
    };
    let lacks_nulls = stored.column_descr().max_def_level() == 0
        || stored.statistics().and_then(|stated| stated.null_count_opt()) == Some(0);
    let is_flat = stored.column_descr().max_rep_level() == 0 && chunk.map.is_aligned() && !chunk.is_dictionary;
    if !(is_flat && lacks_nulls && loaded.pages.iter().all(is_known)) {
        return None;
    }
    let pages = Pages { stored, chunk, loaded, rows };
    match (stored.column_type(), data_type) {
        (Physical::INT32, DataType::Int32 | DataType::Date32) | (Physical::FLOAT, DataType::Float32) => {
            pages.numbers(data_type, i32::from_le_bytes)
        }
        (Physical::INT64, DataType::Int64 | DataType::Timestamp(..)) | (Physical::DOUBLE, DataType::Float64) => {
            pages.numbers(data_type, i64::from_le_bytes)
        }
        (Physical::INT32, DataType::Decimal128(..)) => {
            pages.numbers(data_type, |bytes| i128::from(i32::from_le_bytes(bytes)))
        }
        (Physical::INT64, DataType::Decimal128(..)) => {
            pages.numbers(data_type, |bytes| i128::from(i64::from_le_bytes(bytes)))
        }
        (Physical::BYTE_ARRAY, DataType::Utf8View) => pages.text(),
        _ => None,
    }
}

struct Pages<'a> {
    stored: &'a ColumnChunkMetaData,
    chunk: &'a Chunk,
    loaded: &'a LoadedChunk<Bytes>,
    rows: &'a RowRanges,
}

impl Pages<'_> {
    fn numbers<T: ArrowNativeType, const BYTES: usize>(
        &self,
        data_type: &DataType,
        value: impl Fn([u8; BYTES]) -> T + Copy,
    ) -> Option<Vec<ArrayRef>> {
        let (dictionary, count) = self.dictionary()?;
        let (entries, mut batches) = (dictionary.as_chunks().0.get(..count)?, Batches::new(self.rows));
        self.each_page(|encoding, bytes, mut wanted| match encoding {
            Encoding::PLAIN => wanted.try_for_each(|rows| {
                let values = bytes.as_chunks().0.get(rows)?;
                batches.push(0..values.len(), |at| value(values[at]));
                Some(())
            }),
            _ => look_up(bytes, wanted, &mut batches, |code| entries.get(code).copied().map(value)),
        })?;
        let array = |values: Vec<T>| {
            let data = ArrayData::builder(data_type.clone()).len(values.len()).add_buffer(Buffer::from_vec(values));
            data.build().ok().map(make_array)
        };
        batches.finish()?.map(array).collect()
    }

    fn text(&self) -> Option<Vec<ArrayRef>> {
        let (dictionary, count) = self.dictionary()?;
        let mut batches = Batches::new(self.rows);
        self.each_page(|_, bytes, wanted| {
            look_up(bytes, wanted, &mut batches, |code| (code < count).then_some(code as u32))
        })?;
        if self.rows.count() < count as u64 / ENTRIES_PER_PICK {
            return batches.finish()?.map(|codes| pick(&dictionary, &codes)).collect();
        }
        let (mut entries, mut start) = (BinaryViewBuilder::with_capacity(count), 0);
        let block = entries.append_block(dictionary.clone().into());
        for _ in 0..count {
            let length = u32::from_le_bytes(*dictionary.get(start..)?.first_chunk()?);
            entries.try_append_view(block, u32::try_from(start + 4).ok()?, length).ok()?;
            start += 4 + length as usize;
        }
        let entries = entries.finish().to_string_view().ok()?;
        batches.finish()?.map(|codes| take(&entries, &UInt32Array::from(codes), None).ok()).collect()
    }

    fn open(&self, page: &LoadedPage<Bytes>) -> Option<DecompressedPage> {
        let leaf = self.stored.column_descr();
        DecompressedPage::new(page, self.stored.compression_codec(), leaf).ok()?.validated(leaf, &[], false).ok()
    }

    /// Its bytes, and how many entries they hold.
    fn dictionary(&self) -> Option<(Bytes, usize)> {
        let Some(page) = &self.loaded.dictionary else { return Some((Bytes::new(), 0)) };
        let is_plain = [Encoding::PLAIN, Encoding::PLAIN_DICTIONARY].contains(&page.header.encoding);
        self.open(page).filter(|_| is_plain).map(|page| (page.body, page.header.values as usize))
    }

    /// Gives `visit` each page's encoding, its values, and the wanted rows among them.
    fn each_page(&self, mut visit: impl FnMut(Encoding, &[u8], Wanted<'_>) -> Option<()>) -> Option<()> {
        self.loaded.pages.iter().try_for_each(|loaded| {
            let (held, page) = (self.chunk.map.rows_of(loaded.id?), self.open(loaded)?);
            let is_sound = held.end - held.start == u64::from(page.header.values)
                && page.header.encoding == loaded.header.encoding;
            let values = page.values_without_nulls(self.stored.column_descr()).filter(|_| is_sound)?;
            visit(
                page.header.encoding,
                values,
                Wanted { ranges: self.rows.ranges()[self.rows.overlapping(&held)].iter(), held },
            )
        })
    }
}

/// Copies of these entries of a dictionary of text. The others are only stepped over.
fn pick(dictionary: &[u8], codes: &[u32]) -> Option<ArrayRef> {
    let (mut entries, mut rest) = (Vec::new(), dictionary);
    for _ in 0..=*codes.iter().max()? {
        let (length, after) = rest.split_first_chunk()?;
        let entry;
        (entry, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        entries.push(entry);
    }
    let texts = codes.iter().map(|&code| str::from_utf8(entries[code as usize]).ok().map(Some));
    Some(Arc::new(texts.collect::<Option<StringViewArray>>()?))
}

/// Ranges of a page's rows, which count from its first.
struct Wanted<'a> {
    ranges: std::slice::Iter<'a, Range<u64>>,
    held: Range<u64>,
}

impl Iterator for Wanted<'_> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        let (range, Range { start, end }) = (self.ranges.next()?, self.held.clone());
        Some(range.start.saturating_sub(start) as usize..(range.end.min(end) - start) as usize)
    }
}

/// Adds the `entry` of each wanted row's code. The codes follow their width in bits, in runs that are packed or repeat one.
fn look_up<T: Copy + Default>(
    page: &[u8],
    wanted: Wanted<'_>,
    batches: &mut Batches<T>,
    entry: impl Fn(usize) -> Option<T>,
) -> Option<()> {
    let (width, runs) = page.split_first().filter(|(width, _)| **width <= 32)?;
    // Every code can then be read as part of a whole word.
    let (padded, mut run, mut is_sound) = ([runs, &[0; 8]].concat(), Run::default(), true);
    for mut rows in wanted {
        while !rows.is_empty() {
            while run.rows.end <= rows.start {
                run = run.next(runs, usize::from(*width))?;
            }
            let within = rows.start - run.rows.start..rows.end.min(run.rows.end) - run.rows.start;
            let (bytes, step, mask) = (padded.get(run.bytes.start..run.bytes.end + 8)?, run.step, run.mask);
            rows.start += within.len();
            batches.push(within, |at| {
                let word = bytes[at * step / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
                entry((word >> (at * step % 8) & mask) as usize).unwrap_or_else(|| {
                    is_sound = false;
                    T::default()
                })
            });
        }
    }
    is_sound.then_some(())
}

/// Codes that lie `step` bits apart. In a run that repeats one, that is none.
#[derive(Default)]
struct Run {
    rows: Range<usize>,
    bytes: Range<usize>,
    step: usize,
    mask: u64,
}

impl Run {
    fn next(&self, runs: &[u8], width: usize) -> Option<Self> {
        let rest = runs.get(self.bytes.end..)?;
        let length = rest.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
        let header = rest[..length].iter().rfold(0, |high, byte| high << 7 | usize::from(byte & 0x7f));
        let (count, bytes, step, bits) = match header & 1 {
            0 => (header >> 1, width.div_ceil(8), 0, width.next_multiple_of(8)),
            _ => (8 * (header >> 1), width * (header >> 1), width, width),
        };
        let (first, start) = (self.rows.end, self.bytes.end + length);
        (count > 0).then(|| Self {
            rows: first..first + count,
            bytes: start..start + bytes,
            step,
            mask: (1 << bits) - 1,
        })
    }
}

/// Values in batches of the engine's size.
struct Batches<T> {
    full: Vec<Vec<T>>,
    open: Vec<T>,
    /// How many are wanted besides those in `full`.
    left: usize,
}

impl<T> Batches<T> {
    fn new(rows: &RowRanges) -> Self {
        let left = rows.count() as usize;
        Self { full: Vec::new(), open: Vec::with_capacity(left.min(BATCH_ROWS)), left }
    }

    #[inline]
    fn push(&mut self, mut places: Range<usize>, mut value: impl FnMut(usize) -> T) {
        while !places.is_empty() {
            let end = places.end.min(places.start + BATCH_ROWS - self.open.len());
            self.open.extend((places.start..end).map(&mut value));
            places.start = end;
            if self.open.len() == BATCH_ROWS {
                self.left = self.left.saturating_sub(BATCH_ROWS);
                self.full.push(std::mem::replace(&mut self.open, Vec::with_capacity(self.left.min(BATCH_ROWS))));
            }
        }
    }

    /// `None` if the pages lacked some of the rows.
    fn finish(self) -> Option<impl Iterator<Item = Vec<T>>> {
        (self.open.len() == self.left)
            .then(|| self.full.into_iter().chain([self.open]).filter(|batch| !batch.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `parquet` crate takes it for the end of the page, so it must say what is wrong.
    #[test]
    fn an_empty_run_is_not_skipped() {
        assert_eq!(Run::default().next(&[2, 1], 3).map(|run| run.rows), Some(0..1));
        assert!(Run::default().next(&[0, 1, 2, 1], 3).is_none());
    }
}
