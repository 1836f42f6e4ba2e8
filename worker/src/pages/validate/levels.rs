//! Repetition and definition levels. They are under 256, since a schema's depth is limited.

use pagescan_format::page::header::Encoding;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, Default)]
pub struct RowStarts {
    pub count: u32,
    /// Whether the page starts with anything but a new row.
    pub continues: bool,
}

fn corrupt() -> Error {
    Error::damaged("the levels are corrupt")
}

fn width(max: i16) -> usize {
    (i16::BITS - max.leading_zeros()) as usize
}

/// Levels that follow their length, as in V1.
pub fn take_prefixed<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (length, after) = rest.split_first_chunk().ok_or_else(corrupt)?;
    *rest = after;
    rest.split_off(..u32::from_le_bytes(*length) as usize).ok_or_else(corrupt)
}

/// A V1 page's levels in the hybrid encoding. The oldest writers packed them from each byte's top bit down.
pub fn take_as_hybrid(rest: &mut &[u8], encoding: Encoding, max: i16, count: u32) -> Result<Vec<u8>> {
    match encoding {
        Encoding::RLE => take_prefixed(rest).map(<[u8]>::to_vec),
        Encoding::BIT_PACKED => {
            let (width, groups) = (width(max), count.div_ceil(8) as usize);
            let packed = rest.split_off(..(count as usize * width).div_ceil(8)).ok_or_else(corrupt)?;
            let mut hybrid = run_header((groups as u64) << 1 | 1).to_vec();
            let start = hybrid.len();
            hybrid.resize(start + groups * width, 0);
            for from in 0..count as usize * width {
                let to = from / width * width + (width - 1 - from % width);
                hybrid[start + to / 8] |= (packed[from / 8] >> (7 - from % 8) & 1) << (to % 8);
            }
            Ok(hybrid)
        }
        other => Err(Error::damaged(format!("the levels are in {other}"))),
    }
}

/// A varint of five bytes, however small it is.
pub fn run_header(value: u64) -> [u8; 5] {
    [0, 1, 2, 3, 4].map(|at| (value >> (7 * at)) as u8 & 0x7f | if at < 4 { 0x80 } else { 0 })
}

/// Calls `visit` with each of the first `count` levels and how often it repeats. Packed runs are left out
/// unless `with_packed`.
fn each_level(
    mut levels: &[u8],
    max: i16,
    count: u32,
    with_packed: bool,
    mut visit: impl FnMut(u8, u32),
) -> Result<()> {
    let (width, mut left) = (width(max), count as usize);
    while left > 0 {
        let length = levels.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or_else(corrupt)? + 1;
        let header = levels[..length].iter().rfold(0, |high, byte| high << 7 | usize::from(byte & 0x7f));
        levels = &levels[length..];
        if header & 1 == 0 {
            let (level, count) = (*levels.split_off_first().ok_or_else(corrupt)?, left.min(header >> 1));
            if count > 0 {
                visit(level, count as u32);
            }
            left -= count;
            continue;
        }
        // Writers may leave out the padding of the last run.
        let packed = levels.split_off(..((header >> 1) * width).min(levels.len())).unwrap_or_default();
        let count = left.min(packed.len() * 8 / width);
        for (group, bytes) in packed.chunks(width).enumerate().take(if with_packed { count.div_ceil(8) } else { 0 }) {
            let bits = bytes.iter().rfold(0, |high, &low| high << 8 | u64::from(low));
            (0..8.min(count - group * 8)).for_each(|at| visit((bits >> (at * width) & ((1 << width) - 1)) as u8, 1));
        }
        left -= count;
    }
    Ok(())
}

/// There must be `count` levels, and none above `max`.
pub fn check(levels: &[u8], max: i16, count: u32) -> Result<()> {
    let mut greatest = 0;
    if max > 0 {
        let fills_its_bits = max.count_ones() as usize == width(max);
        each_level(levels, max, count, !fills_its_bits, |level, _| greatest = greatest.max(level))?;
    }
    if i16::from(greatest) <= max { Ok(()) } else { Err(corrupt()) }
}

/// Whether there are `count` levels, and each is `max`.
pub fn are_all_greatest(levels: &[u8], max: i16, count: u32) -> bool {
    let mut all = true;
    max == 0 || (each_level(levels, max, count, true, |level, _| all &= i16::from(level) == max).is_ok() && all)
}

/// An entry that repeats a list, and the one before it, must both lie within that list. `floors` has the least
/// definition level for that at each depth. Both kinds of levels have passed [`check`].
pub fn check_together(repetitions: &[u8], definitions: &[u8], floors: &[u32], max: i16, count: u32) -> Result<()> {
    let mut levels = Vec::new();
    each_level(definitions, max, count, true, |level, times| levels.resize(levels.len() + times as usize, level))?;
    let (mut at, mut sound) = (0_usize, true);
    each_level(repetitions, floors.len() as i16 - 1, count, true, |depth, times| {
        let least = levels[at.saturating_sub(1)..at + times as usize].iter().copied().min();
        sound &= least.is_none_or(|least| u32::from(least) >= floors[usize::from(depth)]);
        at += times as usize;
    })?;
    if sound { Ok(()) } else { Err(corrupt()) }
}

/// A row starts at each repetition level of 0.
pub fn row_starts(repetitions: &[u8], max: i16, count: u32) -> Result<RowStarts> {
    let (mut first, mut rows) = (None, 0);
    each_level(repetitions, max, count, true, |level, times| {
        first.get_or_insert(level);
        rows += if level == 0 { times } else { 0 };
    })?;
    Ok(RowStarts { count: rows, continues: first != Some(0) })
}
