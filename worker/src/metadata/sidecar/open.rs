//! Reads the parts of a sidecar that a query needs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use bytes::Bytes;
use pagescan_format::ids::{ChunkId, LeafId};
use pagescan_format::page::chunk::ChunkIndex;
use pagescan_format::page::map::PageMap;
use pagescan_format::rows::RowRanges;

use super::head::{Flaw, Sidecar, read};
use super::identity;
use crate::index::format;
use crate::index::format::{Entry, Part, Seals};
use crate::index::measure::Measurement;
use crate::metadata::parquet_file::ParquetFile;
use crate::scan::compiled::Place;
use crate::storage::local::draft::Encoded;
use crate::storage::local::file::{OpenFile, stamp};
use crate::{ErrorKind, Settings, Stats};

const MAX_HITS_PER_PAGE: u64 = 2;

/// Its methods give `None` for what the sidecar does not have, or cannot be trusted with.
pub struct OpenSidecar<'a> {
    pub sidecar: Arc<Sidecar>,
    open: OpenFile,
    file: &'a Arc<ParquetFile>,
    settings: &'a Settings,
}

impl<'a> OpenSidecar<'a> {
    /// `None` if it has gone or been replaced.
    pub fn new(sidecar: Arc<Sidecar>, file: &'a Arc<ParquetFile>, settings: &'a Settings) -> Option<Self> {
        let open =
            OpenFile::new(&sidecar.place, settings).ok().filter(|open| stamp(&open.metadata) == sidecar.stamp)?;
        Some(Self { sidecar, open, file, settings })
    }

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

    fn ordinal(&self, chunk: ChunkId) -> u64 {
        u64::from(chunk.row_group.0) * u64::from(self.sidecar.head.leaves) + u64::from(chunk.leaf.0)
    }

    /// In format 1 its `content` is 0.
    fn nth_entry(&self, chunk: ChunkId, stats: &mut Stats) -> Result<Entry, Flaw> {
        let (head, mut entry) = (&self.sidecar.head, Entry::default());
        let offset = head.directory.saturating_add(self.ordinal(chunk).saturating_mul(head.entry_bytes()));
        let stored = self.part(Part::Entry(chunk), offset, head.entry_bytes(), stats)?;
        bytemuck::bytes_of_mut(&mut entry)[..stored.len()].copy_from_slice(&stored);
        Ok(entry)
    }

    fn is_checked(&self, chunk: ChunkId) -> bool {
        let Some(checked) = &self.sidecar.checked else { return true };
        checked.get(self.ordinal(chunk) as usize).is_some_and(|checked| checked.load(Relaxed))
    }

    /// The entry of a chunk that is still what the sidecar was made from.
    fn entry(&self, chunk: ChunkId, stats: &mut Stats) -> Result<Entry, Flaw> {
        static ADVICE: Once = Once::new();
        let entry = self.nth_entry(chunk, stats)?;
        if self.is_checked(chunk) {
            return Ok(entry);
        }
        if !self.sidecar.knows_origin {
            let advice =
                "files that were copied or touched are read to check their sidecars, until they are indexed again";
            ADVICE.call_once(|| tracing::warn!(file = &*self.file.version.path, "{advice}"));
        }
        let is_same = match self.sidecar.head.is_format_1() {
            true => self.measures_alike(chunk, stats)?,
            false => self.has_same_content(chunk, &entry, stats)?,
        };
        let checked = self.sidecar.checked.as_ref().and_then(|checked| checked.get(self.ordinal(chunk) as usize));
        checked.filter(|_| is_same).ok_or(Flaw::Stale)?.store(true, Relaxed);
        Ok(entry)
    }

    fn has_same_content(&self, chunk: ChunkId, entry: &Entry, stats: &mut Stats) -> Result<bool, Flaw> {
        let map = self.record(chunk, entry, stats)?.map;
        Ok(identity::content(&self.file.open(self.settings)?, &map, stats)? == entry.content)
    }

    /// Format 1 has no hash of a chunk, so the chunk is decoded.
    fn measures_alike(&self, chunk: ChunkId, stats: &mut Stats) -> Result<bool, Flaw> {
        let (lookup, mut cost) = (self.sidecar.lookups().contains(&chunk.leaf), Stats::default());
        let measurement = Measurement { file: self.file, chunk, lookup, settings: self.settings, engine: None };
        let measured = measurement.run(Place::Cpu(""), &mut cost);
        stats.bytes_read += cost.bytes_read;
        stats.metadata_bytes_read += cost.bytes_read;
        stats.read_requests += cost.read_requests;
        match measured {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            measured => Ok(self.holds(&measured?, stats)),
        }
    }

    /// Whether it has just this record and filter.
    pub fn holds(&self, encoded: &Encoded, stats: &mut Stats) -> bool {
        let stored = self.nth_entry(encoded.chunk, stats).and_then(|entry| self.whole(&entry, stats));
        stored.is_ok_and(|stored| stored == encoded.bytes)
    }

    /// A chunk's record and filter. The last of a filter's offsets is its length.
    fn whole(&self, entry: &Entry, stats: &mut Stats) -> Result<Bytes, Flaw> {
        let last_offset =
            entry.offset.saturating_add(entry.length).saturating_add(entry.filter.buckets.saturating_mul(8));
        let filter_bytes: u64 = match entry.filter.buckets {
            0 => 0,
            _ => bytemuck::pod_read_unaligned(&read(&self.open, last_offset, 8, stats)?),
        };
        read(&self.open, entry.offset, entry.length.saturating_add(filter_bytes), stats)
    }

    /// What a new sidecar can take over for a chunk, without decoding it. Ask [`Self::is_whole`] first.
    pub fn reusable(&self, chunk: ChunkId, lookup: bool, stats: &mut Stats) -> Option<Encoded> {
        let is_alike = self.reads_alike(chunk.leaf) && self.sidecar.lookups().contains(&chunk.leaf) == lookup;
        if !is_alike || self.sidecar.head.is_format_1() {
            return None;
        }
        let entry = self.nth_entry(chunk, stats).ok()?;
        self.has_same_content(chunk, &entry, stats).ok().filter(|&is_same| is_same)?;
        Some(Encoded { chunk, entry, bytes: self.whole(&entry, stats).ok()?.into() })
    }

    fn record(&self, chunk: ChunkId, entry: &Entry, stats: &mut Stats) -> Result<ChunkIndex, Flaw> {
        let bytes = self.part(Part::Record(chunk), entry.offset, entry.length, stats)?;
        format::decode_record(&bytes, self.file.footer.rows(chunk.row_group)).ok_or(Flaw::Damaged)
    }

    /// Whether this release takes the leaf's values to mean what the sidecar's writer did.
    pub fn reads_alike(&self, leaf: LeafId) -> bool {
        self.sidecar.leaves.get(leaf.index()).is_some_and(|stored| stored.kind == format::kind(&self.file.footer, leaf))
    }

    /// A walk over the pages' headers costs less than checking their chunk.
    pub fn map(&self, chunk: ChunkId, stats: &mut Stats) -> Option<PageMap> {
        Some(self.is_checked(chunk).then(|| self.index(chunk, false, stats))??.map)
    }

    pub fn index(&self, chunk: ChunkId, bounds: bool, stats: &mut Stats) -> Option<ChunkIndex> {
        // Headers do not tell the rows of a list's pages.
        if !bounds
            && !self.is_checked(chunk)
            && self.sidecar.leaves.get(chunk.leaf.index()).is_none_or(|leaf| leaf.kind != 0)
        {
            return None;
        }
        let index = self.unless_flawed(stats, |stats| self.record(chunk, &self.entry(chunk, stats)?, stats))?;
        Some(ChunkIndex { bounds: index.bounds.filter(|_| bounds && self.reads_alike(chunk.leaf)), ..index })
    }

    /// For each hash, the rows that may hold it.
    pub fn probe(&self, chunk: ChunkId, hashes: &[u64], stats: &mut Stats) -> Option<Vec<RowRanges>> {
        if !self.sidecar.lookups().contains(&chunk.leaf) || !self.reads_alike(chunk.leaf) {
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
            if hits == 0 || hits > MAX_HITS_PER_PAGE * shape.pages + hashes.len() as u64 {
                let rows =
                    |pages: &Vec<_>| 0..if pages.is_empty() { 0 } else { self.file.footer.rows(chunk.row_group) };
                return Ok(found.iter().map(|pages| rows(pages).into()).collect());
            }
            let map = self.record(chunk, &entry, stats)?.map;
            if map.pages.len() as u64 != shape.pages {
                return Err(Flaw::Damaged);
            }
            Ok(found.iter().map(|pages| Vec::from_iter(pages.iter().map(|&page| map.rows_of(page))).into()).collect())
        })
    }

    /// Whether every byte is as it was written, for a file with this footer. It may be stale.
    pub fn is_whole(&self, stats: &mut Stats) -> bool {
        let head = &self.sidecar.head;
        matches!(self.sidecar.flaw(), None | Some(Flaw::Stale))
            && head.file.footer_hash == self.file.version.footer_hash
            && identity::hash(&self.open, head.sealed_bytes(), self.size(), stats)
                .is_ok_and(|hash| hash == head.checksum)
    }

    /// Finds damage in any part, and not only in those that are used.
    pub fn verify(&self, stats: &mut Stats) -> Option<()> {
        self.unless_flawed(stats, |stats| self.is_whole(stats).then_some(()).ok_or(Flaw::Damaged))
    }

    pub fn size(&self) -> u64 {
        self.open.metadata.len()
    }
}
