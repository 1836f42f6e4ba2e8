//! An open file, whose every read is counted.

use std::fs::{File, Metadata};
use std::io::ErrorKind::UnexpectedEof;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use bytes::Bytes;
use pagescan_shared::ids::ByteRange;
use rustix::fs::{Advice, OFlags, fadvise};
use twox_hash::XxHash64;

use crate::{Error, ErrorKind, Io, Result, Settings, Stats};

/// What `O_DIRECT` asks of offsets, lengths and addresses on any common disk.
const BLOCK: usize = 4096;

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
        Ok(Self { file, metadata, io: settings.io, max_read: settings.max_read as usize })
    }

    pub fn check_range(&self, range: ByteRange) -> Result<()> {
        match self.metadata.len() {
            size if range.end() <= size => Ok(()),
            size => Err(Error::damaged(format!("its metadata points to byte {} of {size}", range.end()))),
        }
    }

    pub fn read_into(&self, mut offset: u64, target: &mut [u8], stats: &mut Stats) -> Result<()> {
        for piece in target.chunks_mut(self.max_read) {
            let read = match self.io {
                Io::Buffered => self.file.read_exact_at(piece, offset).map(|()| piece.len()),
                Io::Direct => self.read_blocks(offset, piece),
            };
            let read = read.map_err(|error| if error.kind() == UnexpectedEof { changed() } else { error.into() })?;
            stats.bytes_read += read as u64;
            stats.read_requests += 1;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    /// Reads the whole blocks around `target`, and returns how many bytes that was.
    fn read_blocks(&self, offset: u64, target: &mut [u8]) -> std::io::Result<usize> {
        let lead = offset as usize % BLOCK;
        let length = (lead + target.len()).next_multiple_of(BLOCK);
        let mut memory = vec![0; length + BLOCK];
        let aligned = memory.as_ptr().align_offset(BLOCK);
        let blocks = &mut memory[aligned..aligned + length];
        let read = self.file.read_at(blocks, offset - lead as u64)?;
        target.copy_from_slice(blocks[..read].get(lead..lead + target.len()).ok_or(UnexpectedEof)?);
        Ok(read)
    }

    pub fn read_metadata(&self, range: ByteRange, stats: &mut Stats) -> Result<Bytes> {
        self.check_range(range)?;
        let (mut bytes, before) = (vec![0; range.length as usize], stats.bytes_read);
        self.read_into(range.offset, &mut bytes, stats)?;
        stats.metadata_bytes_read += stats.bytes_read - before;
        Ok(bytes.into())
    }
}
