//! Opens a local file, and reads it through the page cache, through a mapping, or directly.

use std::fs::{File, Metadata};
use std::io::ErrorKind::UnexpectedEof;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;

use pagescan_kernels::{Device, DirectFile};
use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags, SeekFrom, fadvise, fcntl_setfl, seek};
use twox_hash::XxHash64;

use super::direct::{self, BLOCK};
use super::mapped::{self, Mapping};
use crate::storage::{FileStat, Memory, OpenFile, RangeReader, ReadLimits, file_changed};
use crate::{Error, ErrorKind, Io, Result, Settings, Stats};

pub fn stat(file: &Metadata) -> FileStat {
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()].map(|time| time as u64);
    FileStat {
        size: file.size(),
        stamp: XxHash64::oneshot(0, bytemuck::cast_slice(&[[file.dev(), file.ino(), file.size(), 0], times])),
        inode: file.ino(),
        modified: [file.mtime(), file.mtime_nsec()],
        changed: [file.ctime(), file.ctime_nsec()],
        mode: file.mode() & 0o777,
    }
}

pub fn open(place: &Path, settings: &Settings) -> Result<OpenFile> {
    let is_direct = settings.io != Io::Buffered;
    // Without NONBLOCK, opening a named pipe would wait for ever.
    let flags = OFlags::NONBLOCK | if is_direct { OFlags::DIRECT } else { OFlags::empty() };
    let opened = File::options().read(true).custom_flags(flags.bits() as i32).open(place);
    let file = opened.map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput if is_direct && !place.is_dir() => {
            Error::unsupported("its file system has no direct I/O; use --io buffered")
        }
        _ => error.into(),
    })?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        let what = if metadata.is_dir() { "a folder" } else { "not a regular file" };
        return Err(Error::invalid(format!("this is {what}; name a Parquet file")));
    }
    wait_for_write(&file, metadata.len());
    fadvise(&file, 0, None, Advice::Random).map_err(std::io::Error::from)?;

    let alignment = if is_direct { BLOCK } else { 1 };
    Ok(OpenFile {
        stat: stat(&metadata),
        limits: ReadLimits { alignment, max_gap: settings.coalesce_gap, max_bytes: settings.max_read },
        reader: Box::new(LocalFile {
            file,
            size: metadata.len(),
            io: settings.io,
            mapping: OnceLock::new(),
            registered: OnceLock::new(),
        }),
    })
}

/// A `write` changes the file's times before its bytes, so half-written bytes could be read, and cached, under a stamp
/// that never changes again. It holds the inode's lock throughout, and these calls take that lock: the seek on ext4,
/// btrfs and tmpfs, and the read on XFS. Their results do not matter. A later write changes the stamp.
fn wait_for_write(file: &File, size: u64) {
    let _ = seek(file, SeekFrom::Data(size));
    let _ = file.read_at(&mut [], 0);
}

struct LocalFile {
    file: File,
    size: u64,
    io: Io,
    /// Made when a read first wants it, and gone once one has had to do without.
    mapping: OnceLock<Mutex<Option<Mapping>>>,
    /// With cuFile, when a GPU first reads it.
    registered: OnceLock<Result<Box<dyn DirectFile>>>,
}

impl RangeReader for LocalFile {
    fn read(&self, ranges: &mut [(u64, &mut [u8])], memory: Memory, stats: &mut Stats) -> Result<()> {
        let mut count = |offset: u64, wanted: usize, outcome: std::io::Result<usize>| {
            let read =
                outcome.map_err(|error| if error.kind() == UnexpectedEof { file_changed() } else { error.into() })?;
            if read < wanted && offset + (read as u64) < self.size {
                return Err(file_changed());
            }
            stats.bytes_read += read as u64;
            stats.read_requests += 1;
            Ok(())
        };
        match self.io {
            Io::Buffered => ranges
                .iter_mut()
                .try_for_each(|(offset, buffer)| count(*offset, buffer.len(), self.buffered(*offset, buffer, memory))),
            Io::Direct | Io::Gds => {
                let outcomes = direct::read(&self.file, self.size, ranges);
                ranges.iter().zip(outcomes).try_for_each(|((offset, buffer), read)| count(*offset, buffer.len(), read))
            }
        }
    }

    fn for_gpu(&self, device: &Device) -> Option<Result<&dyn DirectFile>> {
        let register = || {
            // cuFile refuses NONBLOCK, which a regular file does not need.
            fcntl_setfl(&self.file, OFlags::DIRECT).map_err(std::io::Error::from)?;
            device.register(self.file.try_clone()?).map_err(|error| Error::new(ErrorKind::Device, error))
        };
        (self.io == Io::Gds).then(|| self.registered.get_or_init(register).as_deref().map_err(Error::clone))
    }
}

impl LocalFile {
    fn buffered(&self, offset: u64, buffer: &mut [u8], memory: Memory) -> std::io::Result<usize> {
        if !(memory == Memory::Pinned && buffer.len() >= mapped::MIN_BYTES && self.copy_mapped(offset, buffer)) {
            self.file.read_exact_at(buffer, offset)?;
        }
        Ok(buffer.len())
    }

    fn copy_mapped(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let mut mapping = self.mapping.get_or_init(|| Mapping::new(&self.file, self.size).ok().into()).lock();
        mapping.take_if(|mapping| !mapping.copy(&self.file, offset, buffer));
        mapping.is_some()
    }
}
