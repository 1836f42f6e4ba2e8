//! Merges neighbouring byte ranges into reads. It does no I/O.

use std::ops::Range;

use pagescan_shared::ids::ByteRange;

#[derive(Debug, PartialEq, Eq)]
pub struct Read {
    pub bytes: ByteRange,
    /// Which of the ranges it covers.
    pub members: Range<usize>,
}

/// `ranges` are sorted by offset. One that is longer than `longest` gets a read of its own.
pub fn coalesce(ranges: impl IntoIterator<Item = ByteRange>, gap: u64, longest: u64) -> Vec<Read> {
    let mut reads: Vec<Read> = Vec::new();
    for (at, range) in ranges.into_iter().enumerate() {
        let merged_length = |read: &Read| range.end().max(read.bytes.end()) - read.bytes.offset;
        match reads.last_mut() {
            Some(read) if range.offset.saturating_sub(read.bytes.end()) <= gap && merged_length(read) <= longest => {
                read.bytes.length = merged_length(read);
                read.members.end = at + 1;
            }
            _ => reads.push(Read { bytes: range, members: at..at + 1 }),
        }
    }
    reads
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(gap: u64, longest: u64) -> Vec<(u64, u64, usize)> {
        let ranges =
            [(0, 10), (10, 10), (25, 5), (100, 80), (180, 1)].map(|(offset, length)| ByteRange { offset, length });
        let reads = coalesce(ranges, gap, longest);
        reads.iter().map(|read| (read.bytes.offset, read.bytes.length, read.members.len())).collect()
    }

    #[test]
    fn reads_merge_within_both_limits() {
        assert_eq!(plan(4, 1000), [(0, 20, 2), (25, 5, 1), (100, 81, 2)]);
        assert_eq!(plan(5, 1000), [(0, 30, 3), (100, 81, 2)]);
        assert_eq!(plan(u64::MAX, 1000), [(0, 181, 5)]);
        assert_eq!(plan(u64::MAX, 29), [(0, 20, 2), (25, 5, 1), (100, 80, 1), (180, 1, 1)]);
    }
}
