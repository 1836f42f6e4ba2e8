//! Keeps fetched ranges on a local drive. It affects speed and never the answer, so none of its failures fails a read.

mod segment;
mod space;

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak};

use parking_lot::Mutex;
pub use segment::BLOCK_BYTES;
use segment::{MAX_NAME_BYTES, SEGMENT_BYTES};
use space::Space;
use twox_hash::XxHash64;

use super::private;
use crate::{Error, Result};

/// Within the folder that users name, whose other files are left alone. The number is that of the format.
const FOLDER: &str = "pagescan-segments-1";

pub struct DiskCache {
    folder: PathBuf,
    space: Mutex<Space>,
    warning: Once,
    /// Two processes would each fill the whole size.
    _lock: File,
}

/// Cuts a range where segments end.
pub fn by_segment(mut offset: u64, mut buffer: &mut [u8]) -> impl Iterator<Item = (u64, &mut [u8])> {
    std::iter::from_fn(move || {
        let (start, length) = (offset, buffer.len().min(SEGMENT_BYTES - offset as usize % SEGMENT_BYTES));
        offset += length as u64;
        buffer.split_off_mut(..length).filter(|part| !part.is_empty()).map(|part| (start, part))
    })
}

/// The name of the segment with this offset, its file's id, and the offset within it.
fn segment_at(object: &str, offset: u64) -> (String, u64, usize) {
    let name = format!("{object}\n{}", offset / SEGMENT_BYTES as u64);
    let id = XxHash64::oneshot(0, name.as_bytes());
    (name, id, offset as usize % SEGMENT_BYTES)
}

impl DiskCache {
    /// The workers of one process share the cache in a folder.
    pub fn open(folder: &Path, limit: u64) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Weak<DiskCache>>> = Mutex::new(Vec::new());
        let open = || {
            let (own, mut all) = (folder.join(FOLDER), OPEN.lock());
            private::make_folder(&own)?;
            let own = own.canonicalize()?;
            all.retain(|cache| cache.strong_count() > 0);
            if let Some(cache) = all.iter().filter_map(Weak::upgrade).find(|cache| cache.folder == own) {
                return Ok(cache);
            }
            let lock = File::open(&own)?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another process has it; give each a folder of its own"),
                TryLockError::Error(error) => error,
            })?;
            let space = Mutex::new(Space::new(own.clone(), limit)?);
            let cache = Arc::new(Self { folder: own, space, warning: Once::new(), _lock: lock });
            all.push(Arc::downgrade(&cache));
            io::Result::Ok(cache)
        };
        open().map_err(|error| Error::invalid(format!("--disk-cache {} cannot be used: {error}", folder.display())))
    }

    /// Fills what it can of whole blocks within one segment. Returns the part that must still be fetched, if any.
    pub fn read<'a>(&self, object: &str, offset: u64, buffer: &'a mut [u8]) -> Option<(u64, &'a mut [u8])> {
        let (name, id, start) = segment_at(object, offset);
        let file = File::open(space::place(&self.folder, id)).ok();
        let Some((checksums, file)) = file.and_then(|file| Some((segment::checksums(&file, &name)?, file))) else {
            return Some((offset, buffer));
        };
        self.space.lock().note_read(id);
        let lacking = segment::read(&file, &checksums, start, buffer);
        (!lacking.is_empty()).then(|| (offset + lacking.start as u64, &mut buffer[lacking]))
    }

    /// Keeps whole blocks within one segment.
    pub fn write(&self, object: &str, offset: u64, bytes: &[u8]) {
        let (name, id, start) = segment_at(object, offset);
        let write = || {
            let file = self.file_for(&name, id)?;
            let written = segment::write(&file, start, bytes);
            self.space.lock().note_written(id, &file).and(written)
        };
        if name.len() <= MAX_NAME_BYTES
            && let Err(error) = write()
        {
            let folder = self.folder.display();
            self.warning.call_once(|| tracing::warn!("the disk cache in {folder} cannot be written to: {error}"));
        }
    }

    /// A file that has another name in it is replaced, and never written to.
    fn file_for(&self, name: &str, id: u64) -> io::Result<File> {
        let (place, mut space) = (space::place(&self.folder, id), self.space.lock());
        let mut options = File::options();
        match options.read(true).write(true).open(&place) {
            Ok(file) if segment::checksums(&file, name).is_some() => return Ok(file),
            _ => space.remove(id),
        }
        let file = options.create_new(true).mode(0o600).open(&place)?;
        let begun = segment::begin(&file, name);
        space.note_written(id, &file).and(begun).map(|()| file)
    }
}
