//! The decoder wraps an INT96 timestamp that does not fit 64 bits of nanoseconds. This refuses it first.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const DAY_NANOSECONDS: i128 = 86_400_000_000_000;

pub fn check(page: &Page, leaf: &ColumnDescriptor) -> Result<()> {
    let values = match page {
        Page::DictionaryPage { buf, .. } => Some(buf.as_ref()),
        Page::DataPageV2 { buf, encoding: Encoding::PLAIN, def_levels_byte_len, rep_levels_byte_len, .. } => {
            buf.get((def_levels_byte_len + rep_levels_byte_len) as usize..)
        }
        Page::DataPage {
            buf, encoding: Encoding::PLAIN, def_level_encoding, rep_level_encoding, num_values, ..
        } => {
            let levels = [(leaf.max_rep_level(), rep_level_encoding), (leaf.max_def_level(), def_level_encoding)];
            levels.into_iter().try_fold(buf.as_ref(), |rest, (max, encoding)| match (max, encoding) {
                (0, _) => Some(rest),
                (_, Encoding::RLE) => rest.get(4 + u32::from_le_bytes(*rest.first_chunk()?) as usize..),
                _ => rest.get((*num_values as usize * (max.ilog2() as usize + 1)).div_ceil(8)..),
            })
        }
        _ => None,
    };
    let fits = |value: &[u8; 12]| {
        let [low, high, day] = [0, 1, 2].map(|at| u32::from_le_bytes(value.as_chunks().0[at]));
        let within_day = (u64::from(high) << 32 | u64::from(low)) as i64;
        i64::try_from((i128::from(day as i32) - JULIAN_DAY_OF_1970) * DAY_NANOSECONDS + i128::from(within_day)).is_ok()
    };
    if values.unwrap_or_default().as_chunks().0.iter().all(fits) {
        return Ok(());
    }
    Err(ParquetError::NYI("an INT96 timestamp lies outside the years 1677 to 2262; rewrite the column as INT64".into()))
}
