//! Keeps the cache's files within its size, by removing those that were used least recently.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lru::LruCache;

/// A smaller file counts as this, which bounds their number.
const MIN_FILE_BYTES: u64 = 32 << 10;

pub struct Space {
    folder: PathBuf,
    limit: u64,
    /// What each takes on the drive.
    files: LruCache<u64, u64>,
    total: u64,
}

pub fn place(folder: &Path, id: u64) -> PathBuf {
    folder.join(format!("{id:016x}"))
}

impl Space {
    /// Takes over what an earlier process has left, in the order in which that was written.
    pub fn new(folder: PathBuf, limit: u64) -> io::Result<Self> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if let Ok(id) = u64::from_str_radix(&entry.file_name().to_string_lossy(), 16) {
                found.push((id, entry.metadata()?));
            }
        }
        found.sort_by_key(|(_, file)| (file.mtime(), file.mtime_nsec()));
        let mut space = Self { folder, limit, files: LruCache::unbounded(), total: 0 };
        found.iter().for_each(|(id, file)| space.count(*id, file));
        Ok(space)
    }

    pub fn note_read(&mut self, id: u64) {
        self.files.promote(&id);
    }

    pub fn note_written(&mut self, id: u64, file: &File) -> io::Result<()> {
        let file = file.metadata()?;
        // It may have been removed meanwhile.
        if file.nlink() > 0 {
            self.count(id, &file);
        }
        Ok(())
    }

    pub fn remove(&mut self, id: u64) {
        self.total -= self.files.pop(&id).unwrap_or(0);
        _ = fs::remove_file(place(&self.folder, id));
    }

    fn count(&mut self, id: u64, file: &Metadata) {
        let bytes = (file.blocks() * 512).max(MIN_FILE_BYTES);
        self.total += bytes;
        self.total -= self.files.put(id, bytes).unwrap_or(0);
        while self.total > self.limit
            && let Some((&oldest, _)) = self.files.peek_lru()
        {
            self.remove(oldest);
        }
    }
}
