//! What a list page's repetition levels say about its rows.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::errors::ParquetError;

#[derive(Default)]
pub struct RowStarts {
    /// `None` for a page without levels.
    pub first_level: Option<u64>,
    pub count: u64,
}

/// Looks at the first `most` levels. A row starts at each one that is 0.
pub fn row_starts(page: &Page, max_level: i16, most: u32) -> Result<RowStarts, ParquetError> {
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
    let (mut starts, mut left) = (RowStarts::default(), u64::from(page.num_values().min(most)));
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
