//! Reads parts of a sidecar. One that fails in any way is ignored from then on, since scans can do without.

use std::hash::Hasher;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use pagescan_shared::footer::Footer;
use pagescan_shared::holder::ChunkIndex;
use pagescan_shared::ids::{ByteRange, ChunkId, LeafId};
use pagescan_shared::rows::RowRanges;
use pagescan_shared::sidecar::SidecarInfo;
use pagescan_shared::work::FileVersion;
use twox_hash::XxHash64;

use super::format::{self, ENTRY_BYTES, Entry, Head, Identity, Leaf, MAGIC, Part, Seals, VERSION};
use crate::files::open::{OpenFile, stamp};
use crate::{Error, ErrorKind, Settings, Stats};

const VERIFY_BYTES: u64 = 4 << 20;
const MOST_HITS_PER_PAGE: u64 = 2;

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
    head: Head,
    leaves: Vec<Leaf>,
    lookups: Arc<[LeafId]>,
    flaw: OnceLock<Flaw>,
}

fn read(open: &OpenFile, offset: u64, length: u64, stats: &mut Stats) -> Result<Bytes, Flaw> {
    Ok(open.read_metadata(ByteRange::from_stored(offset as i64, length as i64).ok_or(Flaw::Damaged)?, stats)?)
}

fn read_head(open: &OpenFile, stats: &mut Stats) -> Result<(Head, Vec<Leaf>), Flaw> {
    let size = open.metadata.len();
    let start = read(open, 0, size.min(size_of::<Head>() as u64), stats)?;
    match start.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk).map(|bytes| u32::from_le_bytes(*bytes)) {
        Some(VERSION) => {}
        Some(version) if version > VERSION => return Err(Flaw::Newer(version)),
        _ => return Err(Flaw::Damaged),
    }
    let head: Head = bytemuck::try_pod_read_unaligned(&start).map_err(|_| Flaw::Damaged)?;
    let entries = u128::from(head.row_groups) * u128::from(head.leaves) * u128::from(ENTRY_BYTES);
    if u128::from(head.directory) + entries != u128::from(size) {
        return Err(Flaw::Damaged);
    }
    let sealed = read(open, 0, head.sealed_bytes(), stats)?;
    let content = Seals { footer_hash: head.file.footer_hash }.open(Part::Head, &sealed).ok_or(Flaw::Damaged)?;
    Ok((head, bytemuck::cast_slice(&content[size_of::<Head>()..]).to_vec()))
}

impl Sidecar {
    /// A stale one still tells which leaves it had filters for. `open_file` opens the data file.
    pub fn load(
        (file, identity): (&FileVersion, Identity),
        (place, stamp): (PathBuf, u64),
        open_file: impl FnOnce() -> Result<OpenFile, Error>,
        settings: &Settings,
        stats: &mut Stats,
    ) -> Self {
        let loaded = OpenFile::new(&place, settings).map_err(Flaw::from).and_then(|open| read_head(&open, stats));
        let (head, leaves) = loaded.clone().unwrap_or((bytemuck::Zeroable::zeroed(), Vec::new()));
        let lookups = (0..).zip(&leaves).filter(|(_, leaf)| leaf.lookup == 1).map(|(at, _)| LeafId(at)).collect();
        let sidecar = Self { file: file.clone(), place, stamp, head, leaves, lookups, flaw: OnceLock::new() };
        let fits =
            loaded.and_then(|_| Ok(head.file == identity && head.sample == format::sample(&open_file()?, stats)?));
        match fits {
            Ok(true) => {}
            Ok(false) => sidecar.ignore(Flaw::Stale),
            Err(flaw) => sidecar.ignore(flaw),
        }
        sidecar
    }

    fn ignore(&self, flaw: Flaw) {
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
        size_of::<Self>() + self.file.path.len() + self.place.as_os_str().len() + 6 * self.leaves.len()
    }

    /// `None` if it has gone or been replaced.
    pub fn open<'a>(self: Arc<Self>, footer: &'a Footer, settings: &Settings) -> Option<OpenSidecar<'a>> {
        let open = OpenFile::new(&self.place, settings).ok().filter(|open| stamp(&open.metadata) == self.stamp)?;
        Some(OpenSidecar { sidecar: self, open, footer })
    }
}

/// Its methods give `None` for what the sidecar does not have, or cannot be trusted with.
pub struct OpenSidecar<'a> {
    pub sidecar: Arc<Sidecar>,
    open: OpenFile,
    footer: &'a Footer,
}

impl OpenSidecar<'_> {
    fn unless_flawed<T>(&self, stats: &mut Stats, job: impl FnOnce(&mut Stats) -> Result<T, Flaw>) -> Option<T> {
        if self.sidecar.flaw().is_some() {
            return None;
        }
        let outcome = job(stats).map_err(|flaw| self.sidecar.ignore(flaw));
        self.sidecar.info(stats).and(outcome.ok())
    }

    fn part(&self, part: Part, offset: u64, length: u64, stats: &mut Stats) -> Result<Bytes, Flaw> {
        let (sealed, seals) = (read(&self.open, offset, length, stats)?, self.seals());
        Ok(sealed.slice_ref(seals.open(part, &sealed).ok_or(Flaw::Damaged)?))
    }

    fn seals(&self) -> Seals {
        Seals { footer_hash: self.sidecar.file.footer_hash }
    }

    fn entry(&self, chunk: ChunkId, stats: &mut Stats) -> Result<Entry, Flaw> {
        let head = &self.sidecar.head;
        let ordinal = u64::from(chunk.row_group.0) * u64::from(head.leaves) + u64::from(chunk.leaf.0);
        let offset = head.directory.saturating_add(ordinal.saturating_mul(ENTRY_BYTES));
        Ok(bytemuck::pod_read_unaligned(&self.part(Part::Entry(chunk), offset, ENTRY_BYTES, stats)?))
    }

    fn record(&self, chunk: ChunkId, entry: &Entry, stats: &mut Stats) -> Result<ChunkIndex, Flaw> {
        let bytes = self.part(Part::Record(chunk), entry.offset, entry.length, stats)?;
        format::decode_record(&bytes, self.footer.rows(chunk.row_group)).ok_or(Flaw::Damaged)
    }

    /// Whether this release takes the leaf's values to mean what the sidecar's writer did.
    pub fn reads_alike(&self, leaf: LeafId) -> bool {
        self.sidecar.leaves.get(leaf.index()).is_some_and(|stored| stored.kind == format::kind(self.footer, leaf))
    }

    pub fn index(&self, chunk: ChunkId, bounds: bool, stats: &mut Stats) -> Option<ChunkIndex> {
        let index = self.unless_flawed(stats, |stats| self.record(chunk, &self.entry(chunk, stats)?, stats))?;
        Some(ChunkIndex { bounds: index.bounds.filter(|_| bounds && self.reads_alike(chunk.leaf)), ..index })
    }

    /// For each hash, the rows that may hold it.
    pub fn probe(&self, chunk: ChunkId, hashes: &[u64], stats: &mut Stats) -> Option<Vec<RowRanges>> {
        if !self.sidecar.lookups.contains(&chunk.leaf) || !self.reads_alike(chunk.leaf) {
            return None;
        }
        self.unless_flawed(stats, |stats| {
            let entry = self.entry(chunk, stats)?;
            let (shape, table) = (entry.filter, entry.offset.saturating_add(entry.length));
            if !shape.is_sound() {
                return Err(Flaw::Damaged);
            }
            let (mut found, mut sorted) = (vec![Vec::new(); hashes.len()], Vec::from_iter(0..hashes.len()));
            sorted.sort_unstable_by_key(|&at| hashes[at]);
            for alike in sorted.chunk_by(|&left, &right| shape.bucket(hashes[left]) == shape.bucket(hashes[right])) {
                let bucket = shape.bucket(hashes[alike[0]]);
                let ends = read(&self.open, table.saturating_add(bucket.saturating_mul(8)), 16, stats)?;
                let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(&ends);
                let part = Part::Bucket(chunk, bucket);
                let content = self.part(part, table.saturating_add(start), end.wrapping_sub(start), stats)?;
                alike.iter().for_each(|&at| found[at] = shape.pages_with(hashes[at], &content));
            }
            // With so many hits, hardly a page could be pruned, and finding that out takes long.
            let hits = found.iter().map(|pages| pages.len() as u64).sum::<u64>();
            if hits == 0 || hits > MOST_HITS_PER_PAGE * shape.pages + hashes.len() as u64 {
                let rows = |pages: &Vec<_>| 0..if pages.is_empty() { 0 } else { self.footer.rows(chunk.row_group) };
                return Ok(found.iter().map(|pages| rows(pages).into()).collect());
            }
            let map = self.record(chunk, &entry, stats)?.map;
            if map.pages.len() as u64 != shape.pages {
                return Err(Flaw::Damaged);
            }
            Ok(found.iter().map(|pages| Vec::from_iter(pages.iter().map(|&page| map.rows_of(page))).into()).collect())
        })
    }

    /// Its size, if all of it is sound and is as this release would read the file.
    pub fn verify(&self, stats: &mut Stats) -> Option<u64> {
        let (head, size) = (&self.sidecar.head, self.open.metadata.len());
        self.unless_flawed(stats, |stats| {
            let mut checksum = XxHash64::with_seed(0);
            for offset in (head.sealed_bytes()..size).step_by(VERIFY_BYTES as usize) {
                checksum.write(&read(&self.open, offset, VERIFY_BYTES.min(size - offset), stats)?);
            }
            if checksum.finish() == head.checksum { Ok(()) } else { Err(Flaw::Damaged) }
        })?;
        self.footer.leaves().all(|leaf| self.reads_alike(leaf)).then_some(size)
    }
}
