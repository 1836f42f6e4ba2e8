//! One version of a file, open for reading: these ranges, into these buffers.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use pagescan_format::ids::ByteRange;
use pagescan_kernels::{Device, DirectFile};

use super::coalesce::widened;
use crate::runtime::timeline;
use crate::{Error, ErrorKind, Result, Stats};

/// File times advance in ticks, so a file that changes twice within this time may keep its stamp.
pub const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The same for a file system that keeps only whole seconds, or pairs of them.
const COARSE_TICK: Duration = Duration::from_millis(2020);

/// What is known of one version of a file without reading it. A storage leaves at 0 what it does not have.
#[derive(Debug, Clone, Copy)]
pub struct FileStat {
    pub size: u64,
    /// Changes whenever the file's content may have.
    pub stamp: u64,
    pub inode: u64,
    /// Seconds and nanoseconds.
    pub modified: [i64; 2],
    /// When anything about the file last changed. Unlike `modified`, no user can set it.
    pub changed: [i64; 2],
    /// Its permission bits.
    pub mode: u32,
}

impl FileStat {
    /// Whether the last change is so long ago that another would change the stamp.
    pub fn has_reliable_stamp(&self) -> bool {
        let changed = SystemTime::UNIX_EPOCH + Duration::new(self.changed[0].max(0) as u64, self.changed[1] as u32);
        let tick = if self.changed[1] == 0 { COARSE_TICK } else { CLOCK_TICK };
        changed.elapsed().unwrap_or_else(|ahead| ahead.duration()) > tick
    }
}

/// The shape of reads that suits a storage.
#[derive(Debug, Clone, Copy)]
pub struct ReadLimits {
    /// What the offsets, lengths and addresses of reads must be multiples of.
    pub alignment: usize,
    /// Two reads merge if at most this many bytes lie between them.
    pub max_gap: u64,
    pub max_bytes: u64,
}

/// The kind of memory that a read fills.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// The CPU decodes or parses it.
    Host,
    /// It goes on to a GPU, so it need not pass through the CPU's caches.
    Pinned,
}

/// A storage's part of an [`OpenFile`].
pub trait RangeReader: Send + Sync {
    /// Fills each buffer from its offset, as far as the file goes, and counts `bytes_read` and `read_requests`. The
    /// buffers keep to the file's [`ReadLimits`], and may be filled all at once. If it finds that the version which was
    /// opened is gone, it fails with [`file_changed`].
    fn read(&self, ranges: &mut [(u64, &mut [u8])], memory: Memory, stats: &mut Stats) -> Result<()>;

    /// The same file for this GPU to be filled from, if pages are to get there without the host.
    fn for_gpu(&self, _device: &Device) -> Option<Result<&dyn DirectFile>> {
        None
    }
}

pub struct OpenFile {
    pub stat: FileStat,
    pub limits: ReadLimits,
    pub(super) reader: Box<dyn RangeReader>,
}

pub fn file_changed() -> Error {
    Error::new(ErrorKind::FileChanged, "the file changed while it was being read; run the query again")
}

impl OpenFile {
    pub fn check_range(&self, range: ByteRange) -> Result<()> {
        match self.stat.size {
            size if range.end() <= size => Ok(()),
            size => Err(Error::damaged(format!("its metadata points to byte {} of {size}", range.end()))),
        }
    }

    /// Fills each buffer from its offset, as far as the file goes. They are aligned, and may be of any length.
    pub fn read(&self, ranges: Vec<(u64, &mut [u8])>, memory: Memory, stats: &mut Stats) -> Result<()> {
        let (_span, max_bytes) = (timeline::span("read"), self.limits.max_bytes as usize);
        let longest = max_bytes - max_bytes % self.limits.alignment;
        let mut ranges: Vec<(u64, &mut [u8])> = ranges
            .into_iter()
            .flat_map(|(offset, buffer)| (offset..).step_by(longest).zip(buffer.chunks_mut(longest)))
            .collect();
        self.reader.read(&mut ranges, memory, stats)
    }

    /// As [`RangeReader::for_gpu`].
    pub fn for_gpu(&self, device: &Device) -> Option<Result<&dyn DirectFile>> {
        self.reader.for_gpu(device)
    }

    /// Reads any range into memory of its own, and counts it as metadata.
    pub fn read_metadata(&self, range: ByteRange, stats: &mut Stats) -> Result<Bytes> {
        self.check_range(range)?;
        let (whole, before) = (widened(range, self.limits.alignment), stats.bytes_read);
        let fill = |buffer: &mut [u8]| self.read(vec![(whole.offset, buffer)], Memory::Host, stats);
        let bytes = aligned_bytes(whole.length as usize, self.limits.alignment, fill)?;
        stats.metadata_bytes_read += stats.bytes_read - before;
        let lead = (range.offset - whole.offset) as usize;
        Ok(bytes.slice(lead..lead + range.length as usize))
    }
}

/// Host memory at an address that is a multiple of `alignment`.
pub fn aligned_bytes(bytes: usize, alignment: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
    let mut memory = vec![0; bytes + alignment - 1];
    let start = memory.as_ptr().align_offset(alignment);
    fill(&mut memory[start..start + bytes])?;
    Ok(Bytes::from(memory).slice(start..start + bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_in_whole_seconds_is_reliable_only_after_two() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        let is_reliable = |changed| {
            FileStat { size: 0, stamp: 0, inode: 0, modified: changed, changed, mode: 0 }.has_reliable_stamp()
        };
        assert_eq!([[now - 1, 1], [now, 0], [now - 3, 0]].map(is_reliable), [true, false, true]);
    }
}
