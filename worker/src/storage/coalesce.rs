//! Merges neighbouring byte ranges into reads. It does no I/O.

use std::ops::Range;

use pagescan_format::ids::ByteRange;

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

/// The whole blocks around a range.
pub fn widened(range: ByteRange, alignment: usize) -> ByteRange {
    let offset = range.offset - range.offset % alignment as u64;
    ByteRange { offset, length: range.end().next_multiple_of(alignment as u64) - offset }
}

/// Reads that land end to end in one buffer, and are made together.
#[derive(Default)]
pub struct Group {
    /// Each with its start in the buffer.
    pub reads: Vec<(usize, Read)>,
    pub bytes: usize,
}

/// Widens reads to whole blocks of `alignment`, and groups them up to `longest` bytes.
pub fn gather(reads: Vec<Read>, alignment: usize, longest: u64) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for mut read in reads {
        read.bytes = widened(read.bytes, alignment);
        if groups.last().is_none_or(|group| group.bytes as u64 + read.bytes.length > longest) {
            groups.push(Group::default());
        }
        let Some(group) = groups.last_mut() else { continue };
        let start = group.bytes;
        group.bytes += read.bytes.length as usize;
        group.reads.push((start, read));
    }
    groups
}

impl Group {
    /// Cuts the piece of the buffer that starts at `offset` into parts, each with its offset in the file.
    pub fn split<'a>(&self, mut offset: usize, mut piece: &'a mut [u8]) -> Vec<(u64, &'a mut [u8])> {
        let mut parts = Vec::new();
        for (start, read) in &self.reads {
            let length = (start + read.bytes.length as usize).saturating_sub(offset).min(piece.len());
            if let Some(part) = piece.split_off_mut(..length).filter(|part| !part.is_empty()) {
                parts.push((read.bytes.offset + (offset - start) as u64, part));
                offset += length;
            }
        }
        parts
    }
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
