//! Pages of a list column that has no offset index. Only their levels tell which rows start in them.

use arrow::array::ArrayRef;
use bytes::Bytes;
use pagescan_shared::ids::PageId;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::ParquetError;

use super::decode::{blame_last_page, decode};
use super::pages::SparseChunk;
use crate::files::parquet_file::ParquetFile;
use crate::read::{Host, LoadedChunk, LoadedPage, Loader};
use crate::unit::StoredColumn;
use crate::{Result, Settings, Stats};

/// The rows that start in these consecutive pages. It reads on to the next row start, to finish the last.
pub fn rows_starting_in(
    file: &ParquetFile,
    column: &StoredColumn,
    run: &[PageId],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<ArrayRef>> {
    let (chunk, loader) = (&column.chunks[0], Loader::new(file, settings)?);
    let starts_in = |page: &LoadedPage<Bytes>| {
        blame_last_page(file, column, || {
            let page = SparseChunk::new(&file.footer, chunk, std::iter::once(page))?.next().transpose()?;
            page.map_or(Ok(RowStarts::default()), |page| {
                row_starts(&page, file.footer.leaf(chunk.id.leaf).max_rep_level())
            })
        })
    };
    let mut loaded: LoadedChunk<Bytes> = loader.load(&[(chunk, run.to_vec())], &mut Host, stats)?.remove(0);
    let starts = loaded.pages.iter().map(starts_in).collect::<Result<Vec<_>>>()?;
    let rows: u64 = starts.iter().map(|page| page.count).sum();
    if rows == 0 {
        return Ok(Vec::new());
    }
    for next in chunk.map.ids().skip(run[run.len() - 1].index() + 1) {
        let more = loader.load(&[(chunk, vec![next])], &mut Host, stats)?.remove(0);
        let finishes = starts_in(&more.pages[0])?.count > 0;
        loaded.dictionary = loaded.dictionary.or(more.dictionary);
        loaded.pages.extend(more.pages);
        if finishes {
            break;
        }
    }
    // The decoder counts the tail of an earlier row as a row.
    let tail = u64::from(starts.iter().find_map(|page| page.first_level) != Some(0));
    decode(file, column, &[loaded], &(tail..tail + rows).into())
}

#[derive(Default)]
struct RowStarts {
    first_level: Option<u64>,
    count: u64,
}

/// A row starts at each repetition level of 0.
fn row_starts(page: &Page, max_level: i16) -> Result<RowStarts, ParquetError> {
    let short = || ParquetError::General("the repetition levels are cut short".to_owned());
    let mut levels = match page {
        Page::DataPageV2 { buf, .. } => buf.as_ref(),
        Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => buf.get(4..).ok_or_else(short)?,
        _ => return Err(ParquetError::NYI("single pages of a list with BIT_PACKED levels cannot be read".to_owned())),
    };
    let width = u64::from(i16::BITS - max_level.leading_zeros());
    let bits = |bytes: &[u8], first: u64| {
        let bit = |at: u64| {
            bytes.get(((first + at) / 8) as usize).map(|byte| u64::from(byte >> ((first + at) % 8) & 1) << at)
        };
        (0..width).map(bit).sum::<Option<u64>>().ok_or_else(short)
    };
    let (mut starts, mut left) = (RowStarts::default(), u64::from(page.num_values()));
    while left > 0 {
        let length = levels.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or_else(short)? + 1;
        let header = levels[..length].iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f));
        let (packed, body) = (header & 1 == 1, &levels[length..]);
        let count = left.min(if packed { (header >> 1) * 8 } else { header >> 1 });
        for at in 0..if packed { count } else { count.min(1) } {
            let level = bits(body, at * width)?;
            starts.first_level.get_or_insert(level);
            starts.count += if level > 0 {
                0
            } else if packed {
                1
            } else {
                count
            };
        }
        left -= count;
        let body_bytes = if packed { (header >> 1) * width } else { width.div_ceil(8) };
        levels = body.get(body_bytes as usize..).unwrap_or_default();
    }
    Ok(starts)
}
