//! A sidecar's head, set against its file. One that fails in any way is ignored from then on, since scans can do without.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use pagescan_format::ids::{ByteRange, LeafId};
use pagescan_protocol::indexing::SidecarInfo;
use pagescan_protocol::work::FileVersion;

use super::identity::{self, Identity};
use crate::index::format::{Head, Leaf, MAGIC, Origin, Part, Seals, VERSION};
use crate::storage::local::file::OpenFile;
use crate::{Error, ErrorKind, Settings, Stats};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Flaw {
    #[error("it is stale, since the file has changed")]
    Stale,
    #[error("it is damaged")]
    Damaged,
    #[error("its format {0} is from a newer pagescan")]
    Newer(u32),
    #[error("it cannot be read ({0})")]
    Unreadable(String),
}

impl From<Error> for Flaw {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Damaged { Flaw::Damaged } else { Flaw::Unreadable(error.to_string()) }
    }
}

/// One version of a sidecar, set against one version of its file.
pub struct Sidecar {
    pub file: FileVersion,
    pub place: PathBuf,
    pub stamp: u64,
    pub head: Head,
    /// Empty if the head could not be read.
    pub leaves: Vec<Leaf>,
    /// If the file may have changed unseen: for each chunk, whether it has been found to be the same.
    pub checked: Option<Box<[AtomicBool]>>,
    /// Whether it has the file's origin as that is now, or needs none.
    pub knows_origin: bool,
    lookups: Arc<[LeafId]>,
    flaw: OnceLock<Flaw>,
}

pub fn read(open: &OpenFile, offset: u64, length: u64, stats: &mut Stats) -> Result<Bytes, Flaw> {
    Ok(open.read_metadata(ByteRange::from_stored(offset as i64, length as i64).ok_or(Flaw::Damaged)?, stats)?)
}

fn read_head(open: &OpenFile, stats: &mut Stats) -> Result<(Head, Option<Origin>, Vec<Leaf>), Flaw> {
    let start = read(open, 0, open.metadata.len().min(size_of::<Head>() as u64), stats)?;
    match start.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes)) {
        Some(1..=VERSION) => {}
        Some(version) if version > VERSION => return Err(Flaw::Newer(version)),
        _ => return Err(Flaw::Damaged),
    }
    let head: Head = bytemuck::try_pod_read_unaligned(&start).map_err(|_| Flaw::Damaged)?;
    let sealed = read(open, 0, head.sealed_bytes(), stats)?;
    let content = Seals { footer_hash: head.file.footer_hash }.open(Part::Head, &sealed).ok_or(Flaw::Damaged)?;
    let (origin, leaves) = content[size_of::<Head>()..].split_at(head.origin_bytes());
    Ok((head, bytemuck::try_pod_read_unaligned(origin).ok(), bytemuck::cast_slice(leaves).to_vec()))
}

/// The leaves of the sidecar at this place, whichever file it is for.
pub fn leaves_at(place: &Path, settings: &Settings, stats: &mut Stats) -> Option<Vec<Leaf>> {
    Some(read_head(&OpenFile::new(place, settings).ok()?, stats).ok()?.2)
}

pub fn lookups_among(leaves: &[Leaf]) -> impl Iterator<Item = LeafId> {
    (0..).zip(leaves).filter(|(_, leaf)| leaf.lookup == 1).map(|(at, _)| LeafId(at))
}

impl Sidecar {
    /// One that is stale or cut short still tells which leaves it had filters for. `open_file` opens the data file.
    pub fn load(
        (file, identity): (&FileVersion, Identity),
        (place, stamp): (PathBuf, u64),
        open_file: impl FnOnce() -> Result<OpenFile, Error>,
        settings: &Settings,
        stats: &mut Stats,
    ) -> Self {
        let mut sidecar = Self {
            file: file.clone(),
            place,
            stamp,
            head: bytemuck::Zeroable::zeroed(),
            leaves: Vec::new(),
            checked: None,
            knows_origin: false,
            lookups: Arc::default(),
            flaw: OnceLock::new(),
        };
        let load = || {
            let open = OpenFile::new(&sidecar.place, settings)?;
            let (head, origin, leaves) = read_head(&open, stats)?;
            (sidecar.head, sidecar.lookups) = (head, lookups_among(&leaves).collect());
            sidecar.leaves = leaves;
            let chunks = u128::from(head.row_groups) * u128::from(head.leaves);
            if u128::from(head.directory) + chunks * u128::from(head.entry_bytes()) != u128::from(open.metadata.len()) {
                return Err(Flaw::Damaged);
            }
            let is_untouched = identity.is_untouched(origin, &open.metadata);
            if head.file != identity.outline || !is_untouched && head.sample != identity::sample(&open_file()?, stats)?
            {
                return Err(Flaw::Stale);
            }
            sidecar.knows_origin = is_untouched || origin == Some(identity.origin);
            sidecar.checked = (!is_untouched).then(|| (0..chunks).map(|_| AtomicBool::new(false)).collect());
            Ok(())
        };
        if let Err(flaw) = { load }() {
            sidecar.ignore(flaw);
        }
        sidecar
    }

    pub fn ignore(&self, flaw: Flaw) {
        if self.flaw.set(flaw.clone()).is_ok() {
            tracing::warn!(
                file = &*self.file.path,
                "a sidecar index is ignored until the file is indexed again: {flaw}"
            );
        }
    }

    pub fn flaw(&self) -> Option<&Flaw> {
        self.flaw.get()
    }

    pub fn lookups(&self) -> &[LeafId] {
        &self.lookups
    }

    /// `None` if it is ignored, which `stats` then tell.
    pub fn info(&self, stats: &mut Stats) -> Option<SidecarInfo> {
        let Some(flaw) = self.flaw() else {
            return Some(SidecarInfo { stamp: self.stamp, lookups: self.lookups.clone() });
        };
        stats.ignored_indexes.insert(format!("{}: {flaw}", self.file.path), 1);
        None
    }

    pub fn memory_bytes(&self) -> usize {
        let checked = self.checked.as_ref().map_or(0, |chunks| chunks.len());
        checked + size_of::<Self>() + self.file.path.len() + self.place.as_os_str().len() + 6 * self.leaves.len()
    }
}
