//! An open file, whose every read is counted.

use std::fs::{File, Metadata};
use std::io::ErrorKind::UnexpectedEof;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use pagescan_format::ids::ByteRange;
use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags, fadvise};
use twox_hash::XxHash64;

use super::direct::{self, BLOCK};
use super::mapped::{self, Mapping};
use crate::runtime::timeline;
use crate::{Error, ErrorKind, Io, Result, Settings, Stats};

/// Changes whenever the file's content may have.
pub fn stamp(file: &Metadata) -> u64 {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(|time| time as u64);
    XxHash64::oneshot(0, bytemuck::cast_slice(&[[file.dev(), file.ino(), file.size(), 0], times]))
}

pub fn changed() -> Error {
    Error::new(ErrorKind::FileChanged, "the file changed while it was being read; run the query again")
}

pub struct OpenFile {
    file: File,
    pub metadata: Metadata,
    io: Io,
    max_read: usize,
    /// Made when a read first wants it, and gone once one has had to do without.
    mapping: OnceLock<Mutex<Option<Mapping>>>,
}

impl OpenFile {
    pub fn new(place: &Path, settings: &Settings) -> Result<Self> {
        // Without NONBLOCK, opening a named pipe would wait for ever.
        let flags = OFlags::NONBLOCK | if settings.io == Io::Direct { OFlags::DIRECT } else { OFlags::empty() };
        let opened = File::options().read(true).custom_flags(flags.bits() as i32).open(place);
        let file = opened.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput if settings.io == Io::Direct && !place.is_dir() => {
                Error::unsupported("its file system has no direct I/O; use --io buffered")
            }
            _ => error.into(),
        })?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            let what = if metadata.is_dir() { "a folder" } else { "not a regular file" };
            return Err(Error::invalid(format!("this is {what}; name a Parquet file")));
        }
        fadvise(&file, 0, None, Advice::Random).map_err(std::io::Error::from)?;
        Ok(Self { file, metadata, io: settings.io, max_read: settings.max_read as usize, mapping: OnceLock::new() })
    }

    pub fn check_range(&self, range: ByteRange) -> Result<()> {
        match self.metadata.len() {
            size if range.end() <= size => Ok(()),
            size => Err(Error::damaged(format!("its metadata points to byte {} of {size}", range.end()))),
        }
    }

    /// What the offsets, lengths and addresses of reads must be multiples of.
    pub fn alignment(&self) -> usize {
        if self.io == Io::Direct { BLOCK } else { 1 }
    }

    /// Fills each target from its offset, as far as the file goes.
    pub fn read_all(&self, reads: Vec<(u64, &mut [u8])>, for_gpu: bool, stats: &mut Stats) -> Result<()> {
        let (_span, longest) = (timeline::span("read"), self.max_read - self.max_read % self.alignment());
        let mut reads: Vec<(u64, &mut [u8])> = reads
            .into_iter()
            .flat_map(|(offset, target)| (offset..).step_by(longest).zip(target.chunks_mut(longest)))
            .collect();
        let buffered = |(offset, target): &mut (u64, &mut [u8])| {
            if !(for_gpu && target.len() >= mapped::MIN_BYTES && self.copy_mapped(*offset, target)) {
                self.file.read_exact_at(target, *offset)?;
            }
            Ok(target.len())
        };
        let outcomes = match self.io {
            Io::Buffered => reads.iter_mut().map(buffered).collect(),
            Io::Direct => direct::read(&self.file, self.metadata.len(), &mut reads),
        };
        for ((offset, target), outcome) in reads.iter().zip(outcomes) {
            let read = outcome.map_err(|error| if error.kind() == UnexpectedEof { changed() } else { error.into() })?;
            if read < target.len() && offset + (read as u64) < self.metadata.len() {
                return Err(changed());
            }
            stats.bytes_read += read as u64;
            stats.read_requests += 1;
        }
        Ok(())
    }

    fn copy_mapped(&self, offset: u64, target: &mut [u8]) -> bool {
        let mut mapping = self.mapping.get_or_init(|| Mapping::new(&self.file, self.metadata.len()).ok().into()).lock();
        mapping.take_if(|mapping| !mapping.copy(&self.file, offset, target));
        mapping.is_some()
    }

    pub fn read_metadata(&self, range: ByteRange, stats: &mut Stats) -> Result<Bytes> {
        self.check_range(range)?;
        let (whole, before) = (widened(range, self.alignment()), stats.bytes_read);
        let fill = |target: &mut [u8]| self.read_all(vec![(whole.offset, target)], false, stats);
        let bytes = filled(whole.length as usize, self.alignment(), fill)?;
        stats.metadata_bytes_read += stats.bytes_read - before;
        let lead = (range.offset - whole.offset) as usize;
        Ok(bytes.slice(lead..lead + range.length as usize))
    }
}

/// The whole blocks around a range.
pub fn widened(range: ByteRange, alignment: usize) -> ByteRange {
    let offset = range.offset - range.offset % alignment as u64;
    ByteRange { offset, length: range.end().next_multiple_of(alignment as u64) - offset }
}

/// Host memory at an address that is a multiple of `alignment`.
pub fn filled(bytes: usize, alignment: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
    let mut memory = vec![0; bytes + alignment - 1];
    let start = memory.as_ptr().align_offset(alignment);
    fill(&mut memory[start..start + bytes])?;
    Ok(Bytes::from(memory).slice(start..start + bytes))
}
