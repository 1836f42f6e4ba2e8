//! The files that the engine's operators spill to.
//!
//! All of a query's are runs of frames in one real file, so no query runs out of descriptors. That file never has a name, so
//! it is gone with the query, even if the process is killed. Frames are encrypted under a key that only this process knows,
//! since the rows may come from encrypted files and a disk keeps its blocks.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use pagescan_error::{Error, ErrorKind};
use parking_lot::Mutex;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, MAX_TAG_LEN, Nonce, UnboundKey};
use rustix::fs::{FallocateFlags, fallocate};

use super::errors::to_engine;

/// A merge holds one of each of its files in memory.
const FRAME_BYTES: usize = (128 << 10) - MAX_TAG_LEN;
/// A frame starts on a block of the disk, so that it can be freed by itself.
const BLOCK_BYTES: u64 = 4096;

/// One process's, for all its queries.
#[derive(Debug)]
pub struct SpillFolder {
    pub path: PathBuf,
    pub limit: u64,
    pub used: AtomicU64,
}

impl SpillFolder {
    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        let advice = "see --spill-dir and --spill-limit, or raise --engine-memory";
        Error::new(
            ErrorKind::Overloaded,
            format!("the query cannot spill to {}: {cause}; {advice}", self.path.display()),
        )
    }

    fn reserve(&self, bytes: u64) -> pagescan_error::Result<()> {
        let within = |used: u64| used.checked_add(bytes).filter(|&all| all <= self.limit);
        let full = |_| self.failure(format_args!("its files would take over {} bytes", self.limit));
        self.used.fetch_update(Relaxed, Relaxed, within).map(drop).map_err(full)
    }
}

/// One query's.
pub struct Spills {
    folder: Arc<SpillFolder>,
    store: Mutex<Weak<Store>>,
}

impl Spills {
    pub fn new(folder: Arc<SpillFolder>) -> Self {
        Self { folder, store: Mutex::default() }
    }
}

impl TempFileFactory for Spills {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let mut kept = self.store.lock();
        let store = kept.upgrade().map_or_else(|| Store::new(self.folder.clone()), Ok).map_err(to_engine)?;
        *kept = Arc::downgrade(&store);
        Ok(Arc::new(Spill(Arc::new(Frames { store, places: Mutex::default() }))))
    }
}

/// The real file. No place in it is written twice, so a frame's start is its nonce.
struct Store {
    folder: Arc<SpillFolder>,
    file: File,
    key: LessSafeKey,
    end: AtomicU64,
    /// Its part of the folder's count.
    held: AtomicU64,
}

/// A frame's start and length.
type Place = (u64, usize);

fn blocks(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(BLOCK_BYTES)
}

fn nonce(start: u64) -> Nonce {
    Nonce::assume_unique_for_key(*u128::from(start).to_le_bytes().first_chunk().expect("a nonce has 12 bytes"))
}

impl Store {
    fn new(folder: Arc<SpillFolder>) -> pagescan_error::Result<Arc<Self>> {
        let file = tempfile::tempfile_in(&folder.path).map_err(|error| folder.failure(error))?;
        let key = UnboundKey::new(&AES_128_GCM, &rand::random::<[u8; 16]>()).expect("the key has its cipher's length");
        Ok(Arc::new(Self { folder, file, key: LessSafeKey::new(key), end: 0.into(), held: 0.into() }))
    }

    fn append(&self, frame: &mut Vec<u8>) -> pagescan_error::Result<Place> {
        let room = blocks(frame.len() + AES_128_GCM.tag_len());
        self.folder.reserve(room)?;
        self.held.fetch_add(room, Relaxed);
        let start = self.end.fetch_add(room, Relaxed);
        self.key.seal_in_place_append_tag(nonce(start), Aad::empty(), frame).map_err(Error::internal)?;
        self.file.write_all_at(frame, start).map_err(|error| self.folder.failure(error))?;
        Ok((start, frame.len()))
    }

    fn read(&self, (start, bytes): Place) -> pagescan_error::Result<Bytes> {
        let mut frame = vec![0; bytes];
        self.file.read_exact_at(&mut frame, start).map_err(|error| self.folder.failure(error))?;
        let opened = self.key.open_in_place(nonce(start), Aad::empty(), &mut frame);
        let bytes = opened.map_err(|_| self.folder.failure("the disk gave back other bytes than it was given"))?.len();
        Ok(Bytes::from(frame).slice(..bytes))
    }

    /// On a file system that makes no holes, the bytes count until the file is closed.
    fn free(&self, (start, bytes): Place) {
        if fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, blocks(bytes)).is_ok() {
            self.held.fetch_sub(blocks(bytes), Relaxed);
            self.folder.used.fetch_sub(blocks(bytes), Relaxed);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.folder.used.fetch_sub(*self.held.get_mut(), Relaxed);
    }
}

/// What the engine sees as one file.
struct Frames {
    store: Arc<Store>,
    places: Mutex<Vec<Place>>,
}

impl Drop for Frames {
    fn drop(&mut self) {
        self.places.get_mut().iter().for_each(|&place| self.store.free(place));
    }
}

struct Spill(Arc<Frames>);

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.places.lock().iter().map(|&(_, bytes)| bytes as u64).sum())
    }

    /// It blocks, as the engine's writes do.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let frames = self.0.clone();
        let read = move |at: usize| {
            let place = frames.places.lock().get(at).copied();
            Some(frames.store.read(place?).map_err(to_engine))
        };
        Ok(Box::pin(stream::iter((0..).map_while(read))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer { frames: self.0.clone(), frame: Vec::new() }))
    }
}

struct Writer {
    frames: Arc<Frames>,
    frame: Vec<u8>,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(FRAME_BYTES - self.frame.len());
        self.frame.extend_from_slice(&bytes[..taken]);
        if self.frame.len() == FRAME_BYTES {
            self.flush()?;
        }
        Ok(taken)
    }

    /// A reader may follow the writer, and sees all that has been flushed.
    fn flush(&mut self) -> io::Result<()> {
        if !self.frame.is_empty() {
            let place = self.frames.store.append(&mut self.frame);
            self.frame.clear();
            self.frames.places.lock().push(place.map_err(io::Error::other)?);
        }
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use futures::TryStreamExt;
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn the_disk_gets_neither_a_name_nor_the_rows() {
        let place = tempfile::tempdir().unwrap();
        let folder = Arc::new(SpillFolder { path: place.path().into(), limit: 1 << 20, used: 0.into() });
        let (spills, text) = (Spills::new(folder.clone()), b"a secret row".repeat(30_000));
        let [file, _other] = [(); 2].map(|()| spills.create_temp_file("").unwrap());
        let mut writer = file.open_writer().unwrap();
        writer.write_all(&text).and_then(|()| writer.flush()).unwrap();
        assert_eq!(block_on(file.read_stream().unwrap().try_collect::<Vec<_>>()).unwrap().concat(), text);

        assert_eq!(place.path().read_dir().unwrap().count(), 0);
        let handles = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let own = Vec::from_iter(handles.filter(|handle| handle.read_link().is_ok_and(|to| to.starts_with(&place))));
        let stored = std::fs::read(&own[0]).unwrap();
        assert!(stored.len() > text.len() && !stored.windows(6).any(|bytes| bytes == b"secret"));

        assert!(writer.write_all(&text.repeat(3)).unwrap_err().to_string().contains("--spill-limit"));
        drop((writer, file));
        assert_eq!((folder.used.load(Relaxed), own.len(), own[0].metadata().unwrap().blocks()), (0, 1, 0));
    }
}
