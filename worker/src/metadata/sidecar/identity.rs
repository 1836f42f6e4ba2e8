//! Whether a data file is still the one that a sidecar was made from.
//!
//! Anyone can give a changed file its old size, footer and modification time, as builds and images do. Only the kernel
//! sets its inode and its time of change. So there are three cases:
//!
//! ```text
//! the fingerprint differs                       stale: the sidecar is ignored
//! the fingerprint and the origin are the same   it is used as it is
//! only the origin differs, as after cp -a       each chunk is verified against the file before its part is used
//! ```

use std::hash::Hasher;

use pagescan_format::ids::ByteRange;
use pagescan_format::page::map::PageMap;
use pagescan_format::sidecar::head::{Fingerprint, Origin};
use pagescan_protocol::work::FileVersion;
use twox_hash::XxHash64;

use crate::storage::{FileStat, OpenFile};
use crate::{Result, Stats};

const HASHED_AT_ONCE: u64 = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Identity {
    pub fingerprint: Fingerprint,
    pub origin: Origin,
}

impl Identity {
    pub fn new(version: &FileVersion, file: &FileStat) -> Self {
        Self {
            fingerprint: Fingerprint { size: version.size, footer_hash: version.footer_hash, modified: file.modified },
            origin: Origin { inode: file.inode, changed: file.changed },
        }
    }

    /// Whether nothing can have happened to a file with the right fingerprint since this sidecar was written.
    /// Whole seconds prove nothing: they may be made up, as in a disk image, and are too coarse in any case.
    pub fn is_untouched(&self, recorded: Option<Origin>, sidecar: &FileStat) -> bool {
        let is_precise = |[_, nanoseconds]: [i64; 2]| nanoseconds != 0;
        is_precise(self.origin.changed)
            && match recorded {
                Some(origin) => origin == self.origin,
                // Format 1 has no origin. The fingerprint's time tells files apart, and the sidecar's their order.
                None => is_precise(self.fingerprint.modified) && self.origin.changed < sidecar.modified,
            }
    }
}

/// A hash of a kilobyte at the start of each quarter of a file. It shows most changes at little cost.
pub fn sample(file: &OpenFile, stats: &mut Stats) -> Result<u64> {
    let (size, mut bytes) = (file.stat.size, Vec::new());
    for offset in (0..4).map(|quarter| size / 4 * quarter) {
        bytes.extend(file.read_metadata(ByteRange { offset, length: (size - offset).min(1024) }, stats)?);
    }
    Ok(XxHash64::oneshot(0, &bytes))
}

/// A hash of a chunk, from the start of its first page or dictionary to the end of its last.
pub fn content(file: &OpenFile, map: &PageMap, stats: &mut Stats) -> Result<u64> {
    let pages = || map.dictionary.into_iter().chain(map.pages.iter().map(|page| page.bytes));
    let (start, end) = (pages().map(|page| page.offset).min(), pages().map(ByteRange::end).max());
    hash(file, start.unwrap_or(0), end.unwrap_or(0), stats)
}

pub fn hash(file: &OpenFile, start: u64, end: u64, stats: &mut Stats) -> Result<u64> {
    let mut hash = XxHash64::with_seed(0);
    for offset in (start..end).step_by(HASHED_AT_ONCE as usize) {
        hash.write(&file.read_metadata(ByteRange { offset, length: HASHED_AT_ONCE.min(end - offset) }, stats)?);
    }
    Ok(hash.finish())
}
