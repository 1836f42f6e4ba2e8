//! Finds files' sidecars, and keeps their heads for as long as both are unchanged.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use pagescan_format::cache::Cache;
use pagescan_protocol::indexing::SidecarInfo;
use pagescan_protocol::work::FileVersion;

use super::head::Sidecar;
use super::identity::Identity;
use super::open::OpenSidecar;
use crate::metadata::parquet_file::ParquetFile;
use crate::storage::local::file::{OpenFile, stamp};
use crate::storage::local::folder::DataFolder;
use crate::storage::local::sidecar_paths::{Places, split};
use crate::{Settings, Stats};

pub struct Shelf {
    pub places: Places,
    settings: Settings,
    /// By the data file's path.
    known: Cache<Arc<str>, Arc<Sidecar>>,
}

impl Shelf {
    pub fn new(data: DataFolder, settings: Settings, memory_bytes: usize) -> Self {
        let places = Places { data, index_dir: settings.index_dir.clone() };
        Self { places, settings, known: Cache::new(memory_bytes) }
    }

    fn look_in(&self, folder: &Path, file: (&FileVersion, Identity), stats: &mut Stats) -> Option<Arc<Sidecar>> {
        let (path, settings) = (&file.0.path, &self.settings);
        let place = folder.join(split(path).1);
        // A link could lead out of the data folder.
        let look = || place.symlink_metadata().ok().filter(|now| now.is_file());
        let mut now = look()?;
        self.known.get(path).filter(|known| (known.stamp, &known.file) == (stamp(&now), file.0)).or_else(|| {
            // The file has been closed to some. If the sidecar is another user's, that user's next run closes it too.
            if now.mode() & !file.1.mode & 0o044 != 0
                && self.places.restrict(&place, path, now.mode() & file.1.mode).is_ok()
            {
                now = look()?;
            }
            let open_file = || OpenFile::new(&self.places.data.resolve(path)?, settings);
            let sidecar = Arc::new(Sidecar::load(file, (place.clone(), stamp(&now)), open_file, settings, stats));
            self.known.insert(path.clone(), sidecar.clone(), sidecar.memory_bytes());
            Some(sidecar)
        })
    }

    /// The usable sidecars of these files, each with its file's position. Files of one folder should be neighbours.
    pub fn list<'a>(
        &self,
        files: impl Iterator<Item = (&'a FileVersion, Identity)>,
        stats: &mut Stats,
    ) -> Vec<(usize, SidecarInfo)> {
        let (mut found, mut last) = (Vec::new(), None);
        for (at, file) in files.enumerate() {
            let folder = split(&file.0.path).0;
            last.take_if(|(other, _)| *other != folder);
            let (_, place) = last.get_or_insert_with(|| (folder, self.places.existing(folder)));
            let sidecar = place.as_ref().and_then(|place| self.look_in(place, file, stats));
            found.extend(sidecar.and_then(|sidecar| sidecar.info(stats)).map(|info| (at, info)));
        }
        found
    }

    /// The file's sidecar as it is now, usable or not.
    pub fn open<'a>(&'a self, file: &'a Arc<ParquetFile>, stats: &mut Stats) -> Option<OpenSidecar<'a>> {
        let (path, open) = (&file.version.path, |sidecar| OpenSidecar::new(sidecar, file, &self.settings));
        let known = self.known.get(path).filter(|known| known.file == file.version).and_then(open);
        known.or_else(|| {
            open(self.look_in(&self.places.existing(split(path).0)?, (&file.version, file.identity), stats)?)
        })
    }
}
