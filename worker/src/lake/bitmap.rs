//! Deletion vectors, which both formats store alike:
//!
//! ```text
//! length (4 bytes, big-endian) | magic (4) | 64-bit roaring bitmap | CRC-32 of those two (4, big-endian)
//! ```

use pagescan_format::rows::RowRanges;
use roaring::RoaringTreemap;

use crate::{Error, Result};

const MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// The length and the checksum.
pub const FRAME_BYTES: i64 = 8;

/// `count` is how many rows the log says that it deletes.
pub fn framed(bytes: &[u8], count: u64) -> Result<RoaringTreemap> {
    let parts = bytes.split_first_chunk().and_then(|(length, rest)| Some((length, rest.split_last_chunk()?)));
    match parts {
        Some((length, (vector, checksum)))
            if u32::from_be_bytes(*length) as usize == vector.len()
                && u32::from_be_bytes(*checksum) == crc32fast::hash(vector) =>
        {
            bare(vector, count)
        }
        _ => Err(Error::damaged("a deletion vector has the wrong length or checksum")),
    }
}

/// From the magic and the bitmap alone.
pub fn bare(vector: &[u8], count: u64) -> Result<RoaringTreemap> {
    let bitmap = vector.strip_prefix(&MAGIC);
    let bitmap = bitmap.ok_or_else(|| Error::unsupported("a deletion vector is not a portable roaring bitmap"))?;
    match RoaringTreemap::deserialize_from(bitmap) {
        Ok(rows) if rows.len() == count => Ok(rows),
        Ok(rows) => Err(Error::damaged(format!("a deletion vector has {} rows, and the log says {count}", rows.len()))),
        Err(error) => Err(Error::damaged(format!("a deletion vector cannot be parsed ({error})"))),
    }
}

pub fn ranges(rows: &RoaringTreemap) -> RowRanges {
    let mut ranges = RowRanges::default();
    for (high, bitmap) in rows.bitmaps() {
        let (row, mut lows) = (|low: &u32| u64::from(high) << 32 | u64::from(*low), bitmap.iter());
        while let Some(run) = lows.next_range() {
            ranges.push(row(run.start())..row(run.end()).saturating_add(1));
        }
    }
    ranges
}
