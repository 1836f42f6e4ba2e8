//! Footers and page maps, kept for as long as their files are unchanged and memory allows.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use pagescan_format::cache::Cache;
use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::{ChunkBounds, ChunkIndex};
use pagescan_format::page::map::PageMap;
use pagescan_format::rows::RowRanges;
use pagescan_protocol::api::{Costed, FilterKind, IndexRequest, Listing, Probe};
use pagescan_protocol::work::FileVersion;

use super::bloom;
use super::locate::Locator;
use super::parquet_file::ParquetFile;
use crate::index::{Identity, Shelf};
use crate::runtime::pool::in_parallel;
use crate::storage::local::file::{OpenFile, changed, stamp};
use crate::storage::local::folder::DataFolder;
use crate::storage::local::mounts::Mounts;
use crate::task::unit::Chunk;
use crate::{Error, ErrorKind, Result, Settings, Stats};

/// File times advance in ticks. A file this new could change again and keep its stamp, so it is not cached.
pub const CLOCK_TICK: Duration = Duration::from_millis(20);

/// A chunk's map, and the better one that may be learnt later.
type Located = (Arc<PageMap>, Arc<OnceLock<Arc<PageMap>>>);

pub struct Store {
    folder: DataFolder,
    mounts: Mounts,
    settings: Settings,
    /// Far smaller than footers, so that a listing stays cheap for tables whose footers do not all fit.
    versions: Cache<Arc<str>, FileVersion>,
    files: Cache<Arc<str>, Arc<ParquetFile>>,
    maps: Cache<(FileVersion, ChunkId), Located>,
    pub sidecars: Shelf,
}

impl Store {
    pub fn new(folder: DataFolder, settings: Settings) -> Self {
        let eighth = settings.metadata_cache as usize / 8;
        Self {
            sidecars: Shelf::new(folder.clone(), settings.clone(), eighth / 2),
            folder,
            mounts: Mounts::default(),
            settings,
            versions: Cache::new(eighth),
            files: Cache::new(4 * eighth),
            maps: Cache::new(5 * eighth / 2),
        }
    }

    pub fn list(&self, location: &str) -> Result<Costed<Listing>> {
        let found = self.folder.find(location)?;
        self.mounts.check(self.folder.root(), location)?;
        self.mounts.note(self.folder.root(), &found.files);
        let current = |(path, now): &(String, Metadata)| {
            self.versions.get(&path.as_str().into()).filter(|known| known.stamp == stamp(now))
        };
        let known: Vec<_> = found.files.iter().map(current).collect();
        let missing: Vec<&str> =
            found.files.iter().zip(&known).filter(|(_, file)| file.is_none()).map(|((path, _), _)| &**path).collect();
        let load = |path: &str, stats: &mut Stats| match self.load(path, stats) {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::FileChanged) => {
                Ok(Err((path.into(), error)))
            }
            file => Ok(Ok(file?.version.clone())),
        };
        let (loaded, mut stats) = in_parallel(missing, load)?;
        let (mut loaded, mut listing) = (loaded.into_iter(), Listing { prefix: found.prefix, ..Listing::default() });
        let mut identities = Vec::with_capacity(known.len());
        let versions = known.into_iter().filter_map(|file| file.map(Ok).or_else(|| loaded.next()));
        for (file, (_, metadata)) in versions.zip(&found.files) {
            match file {
                Ok(version) => {
                    identities.push(Identity::new(&version, metadata));
                    listing.files.push(version);
                }
                Err(unreadable) => listing.unreadable.push(unreadable),
            }
        }
        let files = listing.files.iter().zip(identities);
        listing.sidecars = self.sidecars.list(files, &mut stats);
        Ok((listing, stats))
    }

    /// What `look` finds in the data folder, unless it or a drive within it has gone.
    pub fn while_in_place<T>(&self, look: impl FnOnce(&std::path::Path) -> Result<T>) -> Result<T> {
        let found = look(self.folder.root());
        self.folder.check_in_place()?;
        self.mounts.check(self.folder.root(), "").and(found)
    }

    fn cached(&self, path: &str, stamp: u64) -> Option<Arc<ParquetFile>> {
        self.files.get(&path.into()).filter(|file| file.version.stamp == stamp)
    }

    /// The file as it is now.
    pub fn load(&self, path: &str, stats: &mut Stats) -> Result<Arc<ParquetFile>> {
        let mut load = || {
            let place = self.folder.resolve(path)?;
            let open = OpenFile::new(&place, &self.settings)?;
            if let Some(file) = self.cached(path, stamp(&open.metadata)) {
                return Ok(file);
            }
            let settled = is_settled(&open.metadata);
            let file = Arc::new(ParquetFile::load(path, place, &open, stats)?);
            if settled {
                let bytes = file.footer_bytes.len() + file.footer.metadata.memory_size();
                self.files.insert(path.into(), file.clone(), bytes);
                self.versions.insert(file.version.path.clone(), file.version.clone(), path.len());
            }
            Ok(file)
        };
        load().map_err(|error: Error| error.in_file(path))
    }

    /// The file as it was listed.
    pub fn get(&self, version: &FileVersion, stats: &mut Stats) -> Result<Arc<ParquetFile>> {
        let file = self.cached(&version.path, version.stamp).map_or_else(|| self.load(&version.path, stats), Ok);
        match file {
            Ok(file) if file.version == *version => Ok(file),
            Err(error) if error.kind() == ErrorKind::Io => Err(error),
            _ => Err(changed().in_file(&version.path)),
        }
    }

    /// Where these chunks' pages are.
    pub fn chunks(&self, file: &Arc<ParquetFile>, chunks: &[ChunkId], stats: &mut Stats) -> Result<Vec<Chunk>> {
        let (mut opened, mut sidecar) = (None, None);
        let mut locate = |chunk: ChunkId| -> Result<Located> {
            let key = (file.version.clone(), chunk);
            let known = match self.maps.get(&key) {
                Some(known) if known.0.numbered || known.1.get().is_some() => return Ok(known),
                unnumbered => unnumbered,
            };
            let sidecar = sidecar.get_or_insert_with(|| self.sidecars.open(file, stats));
            if let Some(map) = sidecar.as_ref().and_then(|sidecar| sidecar.map(chunk, stats)) {
                return Ok(self.remember(key, map));
            }
            if let Some(known) = known {
                return Ok(known);
            }
            let open = match &mut opened {
                Some(open) => open,
                none => none.insert(file.open(&self.settings)?),
            };
            let locator = Locator { file, open, chunk };
            // One page is no evidence that the index's sizes include headers, and one header is cheap to read.
            let indexed = locator.indexed_map(stats)?.filter(|map| map.pages.len() > 1);
            Ok(self.remember(key, indexed.map_or_else(|| locator.walked_map(stats), Ok)?))
        };
        let chunk = |id, (map, learnt): Located| Chunk {
            id,
            map: learnt.get().cloned().unwrap_or(map),
            learnt,
            is_dictionary: false,
            held: None,
            read: Arc::default(),
        };
        chunks.iter().map(|&id| Ok(chunk(id, locate(id)?))).collect()
    }

    fn remember(&self, key: (FileVersion, ChunkId), map: PageMap) -> Located {
        let bytes = (size_of::<PageMap>() + size_of_val(map.pages.as_slice())) * if map.numbered { 1 } else { 2 };
        let located = (Arc::new(map), Arc::default());
        self.maps.insert(key, located.clone(), bytes);
        located
    }

    pub fn probe(&self, probe: &Probe, stats: &mut Stats) -> Result<Vec<RowRanges>> {
        let (file, chunk) = (self.get(&probe.file, stats)?, probe.chunk);
        file.footer.check_row_group(chunk.row_group)?;
        let all_if = |may_hold: bool| RowRanges::from(0..if may_hold { file.footer.rows(chunk.row_group) } else { 0 });
        if probe.filter == FilterKind::Membership {
            let found = self.sidecars.open(&file, stats).and_then(|sidecar| sidecar.probe(chunk, &probe.hashes, stats));
            return Ok(found.unwrap_or_else(|| vec![all_if(true); probe.hashes.len()]));
        }
        let locator = Locator { file: &file, open: &file.open(&self.settings)?, chunk };
        Ok(bloom::probe(&locator, &probe.hashes, &self.settings, stats)?.into_iter().map(all_if).collect())
    }

    /// A sidecar comes before the file's own index, since it was measured and has counts of NaN.
    pub fn index(&self, request: &IndexRequest, stats: &mut Stats) -> Result<Option<ChunkIndex>> {
        let file = self.get(&request.file, stats)?;
        let (chunk, key) = (request.chunk, (file.version.clone(), request.chunk));
        file.footer.check_row_group(chunk.row_group)?;
        if let Some(index) = self.sidecars.open(&file, stats).and_then(|own| own.index(chunk, request.bounds, stats)) {
            self.remember(key, index.map.clone());
            return Ok(Some(index));
        }
        let open = file.open(&self.settings)?;
        let locator = Locator { file: &file, open: &open, chunk };
        let Some(map) = locator.indexed_map(stats)? else { return Ok(None) };
        let bounds = if request.bounds { locator.page_bounds(map.pages.len(), stats)? } else { None };
        if map.pages.len() > 1 && self.maps.get(&key).is_none() {
            self.remember(key, map.clone());
        }
        Ok(Some(ChunkIndex { map, bounds: bounds.map(ChunkBounds::Stated), tightest: OnceLock::new() }))
    }
}

fn is_settled(file: &Metadata) -> bool {
    let changed = SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    changed.elapsed().unwrap_or_else(|ahead| ahead.duration()) > CLOCK_TICK
}
