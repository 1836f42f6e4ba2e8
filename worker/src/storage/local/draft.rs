//! Writes a sidecar under another name, and moves it into place once it is whole.

use std::fs::{self, File, TryLockError};
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use pagescan_format::ids::{ChunkId, LeafId};
use twox_hash::XxHash64;

use super::sidecar_paths::DRAFT_EXTENSION;
use crate::index::format;
use crate::index::format::{Entry, Head, Leaf, MAGIC, Origin, Part, Seals, VERSION};
use crate::metadata::parquet_file::ParquetFile;

/// A chunk's record and filter, and its entry but for the offset.
pub struct Encoded {
    pub chunk: ChunkId,
    pub entry: Entry,
    pub bytes: Vec<u8>,
}

/// A file has one draft, which its writer keeps locked. So workers on a shared disk do not repeat each other's work,
/// and the next run takes over what a killed one has left.
pub struct Draft {
    out: File,
    place: PathBuf,
    head: Head,
    origin: Origin,
    leaves: Vec<Leaf>,
    end: u64,
    directory: Vec<u8>,
    checksum: XxHash64,
}

fn is_at(file: &File, place: &Path) -> bool {
    let inode = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
    inode(place.symlink_metadata()).is_some_and(|there| Some(there) == inode(file.metadata()))
}

impl Draft {
    /// `place` is the sidecar's. `None` while another writer has the draft.
    pub fn claim(place: &Path, file: &ParquetFile, sample: u64) -> io::Result<Option<Self>> {
        let draft = place.with_extension(DRAFT_EXTENSION);
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let out = options.open(&draft)?;
        match out.try_lock() {
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) if is_at(&out, &draft) => out.set_len(0).and_then(|()| out.write_all_at(&MAGIC, 0))?,
            _ => return Ok(None),
        }
        let leaf = |leaf| Leaf { kind: format::kind(&file.footer, leaf), lookup: 0 };
        let leaves: Vec<Leaf> = file.footer.leaves().map(leaf).collect();
        let head = Head {
            magic: MAGIC,
            version: VERSION,
            leaves: leaves.len() as u32,
            row_groups: file.footer.row_groups().count() as u64,
            file: file.identity.outline,
            sample,
            directory: 0,
            checksum: 0,
        };
        let (origin, end, checksum) = (file.identity.origin, head.sealed_bytes(), XxHash64::with_seed(0));
        Ok(Some(Self { out, place: place.to_owned(), head, origin, leaves, end, directory: Vec::new(), checksum }))
    }

    /// Only its owner may read it so far.
    pub fn file(&self) -> &File {
        &self.out
    }

    pub fn with_lookups(mut self, lookups: &[LeafId]) -> Self {
        (0..).zip(&mut self.leaves).for_each(|(at, leaf)| leaf.lookup = lookups.contains(&LeafId(at)).into());
        self
    }

    fn seals(&self) -> Seals {
        Seals { footer_hash: self.head.file.footer_hash }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all_at(bytes, self.end)?;
        self.checksum.write(bytes);
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Chunks come by row group, and then by leaf.
    pub fn add(&mut self, encoded: &Encoded) -> io::Result<()> {
        let entry = Entry { offset: self.end, ..encoded.entry };
        self.seals().append(Part::Entry(encoded.chunk), bytemuck::bytes_of(&entry), &mut self.directory);
        self.append(&encoded.bytes)
    }

    /// Returns the sidecar's size.
    pub fn publish(mut self) -> io::Result<u64> {
        let (directory, mut sealed) = (std::mem::take(&mut self.directory), Vec::new());
        self.head.directory = self.end;
        self.append(&directory)?;
        self.head.checksum = self.checksum.finish();
        let head =
            [bytemuck::bytes_of(&self.head), bytemuck::bytes_of(&self.origin), bytemuck::cast_slice(&self.leaves)]
                .concat();
        self.seals().append(Part::Head, &head, &mut sealed);
        self.out.write_all_at(&sealed, 0)?;
        self.out.sync_all()?;
        fs::rename(self.place.with_extension(DRAFT_EXTENSION), &self.place)?;
        Ok(self.end)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let draft = self.place.with_extension(DRAFT_EXTENSION);
        if is_at(&self.out, &draft) {
            // The next run takes over one that stays.
            _ = fs::remove_file(draft);
        }
    }
}
