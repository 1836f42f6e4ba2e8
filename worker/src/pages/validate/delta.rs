//! DELTA_BINARY_PACKED streams, as far as validating them takes.

use pagescan_format::limits;

use crate::{Error, Result};

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let bytes = rest.split_off(..rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1)?;
    Some(bytes.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
}

fn zigzag(rest: &mut &[u8]) -> Option<i64> {
    varint(rest).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Calls `visit` with each mini-block's least delta, width, count and bits, and returns what follows them. The
/// first value comes as a mini-block of its own.
fn mini_blocks(mut rest: &[u8], most: u32, mut visit: impl FnMut(i64, usize, usize, &[u8])) -> Result<&[u8]> {
    let mut walk = || {
        let (block, minis, count) = (varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?);
        let each =
            block.checked_div(minis).filter(|&each| each > 0 && each % 32 == 0 && each * minis == block)? as usize;
        let (first, mut left) = (zigzag(&mut rest)?, count as usize);
        if block % 128 != 0 || block >> 31 != 0 || count > most.into() {
            return None;
        }
        visit(first, 0, left.min(1), &[]);
        left -= left.min(1);
        while left > 0 {
            let (least, widths) = (zigzag(&mut rest)?, rest.split_off(..minis as usize)?);
            for width in widths.iter().map(|&width| usize::from(width)).take(left.div_ceil(each)) {
                // Writers may leave out the padding of the last mini-block.
                let (count, bits) = (left.min(each), rest.split_off(..(each / 8 * width).min(rest.len()))?);
                (width <= 64 && count * width <= bits.len() * 8).then(|| visit(least, width, count, bits))?;
                left -= count;
            }
        }
        Some(rest)
    };
    walk().ok_or_else(|| Error::damaged("the deltas are corrupt"))
}

/// Checks a stream of at most `most` values, and tells whether any delta needs more than 32 bits, as DuckDB's may
/// in an INT32 column.
pub fn is_wide(stream: &[u8], most: u32) -> Result<bool> {
    let mut is_wide = false;
    mini_blocks(stream, most, |least, width, _, _| is_wide |= width > 32 || i32::try_from(least).is_err())?;
    Ok(is_wide)
}

/// Calls `visit` with each value, and returns what follows them.
pub fn decode(stream: &[u8], most: u32, mut visit: impl FnMut(i64)) -> Result<&[u8]> {
    let mut value = 0_i64;
    mini_blocks(stream, most, |least, width, count, bits| {
        let (mut bytes, mut held, mut held_bits) = (bits.iter(), 0_u128, 0);
        for _ in 0..count {
            while held_bits < width {
                held |= u128::from(*bytes.next().unwrap_or(&0)) << held_bits;
                held_bits += 8;
            }
            value = value.wrapping_add(least).wrapping_add((held & ((1 << width) - 1)) as i64);
            (held, held_bits) = (held >> width, held_bits - width);
            visit(value);
        }
    })
}

/// Checks DELTA_BYTE_ARRAY's two streams, and the size of its values when spelt out.
pub fn check_prefixed(values: &[u8], most: u32) -> Result<()> {
    let mut prefixes = Vec::new();
    let rest = decode(values, most, |prefix| prefixes.push(prefix as u32))?;
    let (mut before, mut total, mut sound, mut prefixes) = (0, 0, true, prefixes.into_iter());
    decode(rest, most, |suffix| {
        let prefix = u64::from(prefixes.next().unwrap_or(u32::MAX));
        sound &= prefix <= before;
        before = prefix + u64::from(suffix as u32);
        total += prefix;
    })?;
    if !sound {
        return Err(Error::damaged("a prefix is longer than the value before it"));
    }
    limits::check("the size of the page's values", total + values.len() as u64, limits::PAGE_BYTES)
}
