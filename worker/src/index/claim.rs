//! Finds out what indexing a file will take, and claims its draft.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pagescan_format::ids::LeafId;
use pagescan_protocol::api::Costed;
use pagescan_protocol::indexing::FileToIndex;

use super::format;
use crate::metadata::parquet_file::ParquetFile;
use crate::metadata::sidecar::head::{Flaw, Sidecar};
use crate::metadata::sidecar::{head, identity};
use crate::scan::pipeline::Engine;
use crate::storage::local::draft::Draft;
use crate::storage::local::sidecar_paths::{EXTENSION, split};
use crate::{Error, ErrorKind, Result, Stats};

/// How many other sidecars are asked for the lookup columns that a damaged one had.
const MAX_NEIGHBOURS: usize = 16;

pub enum Finding {
    /// With its size.
    Current(u64),
    Busy,
    Claimed(Box<Draft>, Arc<Recipe>),
}

pub struct Recipe {
    pub file: Arc<ParquetFile>,
    pub lookups: Vec<LeafId>,
    /// The sidecar that is replaced, if it is whole, and so may have parts that still hold.
    pub earlier: Option<Arc<Sidecar>>,
}

pub fn unwritable(place: &Path, error: std::io::Error) -> Error {
    let advice = match error.kind() {
        std::io::ErrorKind::InvalidFilename => "give the file a shorter name",
        _ => "--index-dir keeps indexes elsewhere",
    };
    Error::new(ErrorKind::Io, format!("its index cannot be written to {} ({error}); {advice}", place.display()))
}

/// A new sidecar gets the lookup columns of the one that it replaces, too. The path is the sidecar's.
pub fn find(engine: &Engine, wanted: &FileToIndex) -> Result<Costed<(Finding, PathBuf)>> {
    let (mut stats, shelf, path) = (Stats::default(), &engine.store.sidecars, &*wanted.file.path);
    let (file, (folder, name)) = (engine.store.get(&wanted.file, &mut stats)?, split(path));
    let folder = shelf.places.wanted(folder)?;
    let place = folder.join(name);
    let mode = shelf.places.prepare(&folder, path).map_err(|error| unwritable(&place, error))?;
    let has_bounds =
        |leaf: &LeafId| file.footer.leaves().any(|own| own == *leaf) && format::kind(&file.footer, *leaf) != 0;
    let lookups: Vec<LeafId> = wanted.lookups.iter().copied().filter(has_bounds).collect();

    let mut claimed = None;
    let finding = loop {
        // If that fails, the sidecar is replaced by one that is this user's.
        let is_guarded = shelf.places.restrict(&place, path, mode).is_ok();
        let mut recipe = Recipe { file: file.clone(), lookups: lookups.clone(), earlier: None };
        if let Some(open) = shelf.open(&file, &mut stats) {
            let old = &open.sidecar;
            if let Some(Flaw::Newer(version)) = old.flaw() {
                return Err(Error::unsupported(format!(
                    "its index has format {version}, which is from a newer pagescan; index the file with that release, \
                     or delete {}",
                    place.display()
                )));
            }
            // In a file with another footer, only its kind tells that a leaf is still the same column.
            let has_same_footer = old.head.file.footer_hash == file.version.footer_hash;
            let is_kept = |leaf: &&LeafId| open.reads_alike(**leaf) || (has_same_footer && has_bounds(leaf));
            recipe.lookups.extend(old.lookups().iter().filter(is_kept));
            recipe.earlier = open.is_whole(&mut stats).then(|| old.clone());
            let has_all = lookups.iter().all(|leaf| old.lookups().contains(leaf))
                && file.footer.leaves().all(|leaf| open.reads_alike(leaf));
            if has_all && is_guarded && old.knows_origin && old.flaw().is_none() && recipe.earlier.is_some() {
                break Finding::Current(open.size());
            }
        }
        let Some(draft) = claimed.take() else {
            let sample = identity::sample(&file.open(&engine.settings)?, &mut stats)?;
            claimed = Draft::claim(&place, &file, sample).map_err(|error| unwritable(&place, error))?;
            if claimed.is_none() {
                break Finding::Busy;
            }
            // Another writer may have finished in between.
            continue;
        };
        if place.exists() && head::leaves_at(&place, &engine.settings, &mut stats).is_none() {
            recipe.lookups.extend(of_neighbours(engine, &folder, &file, &mut stats));
        }
        shelf.places.share(draft.file(), path, mode).map_err(|error| unwritable(&place, error))?;
        break Finding::Claimed(Box::new(draft.with_lookups(&recipe.lookups)), Arc::new(recipe));
    };
    stats.ignored_indexes.clear();
    Ok(((finding, place), stats))
}

/// The files of a folder are indexed alike, so those with the same kinds of leaves show what a lost head held.
fn of_neighbours(engine: &Engine, folder: &Path, file: &ParquetFile, stats: &mut Stats) -> Vec<LeafId> {
    let kinds = || file.footer.leaves().map(|leaf| format::kind(&file.footer, leaf));
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let places =
        entries.map(|entry| entry.path()).filter(|place| place.extension().is_some_and(|own| own == EXTENSION));
    let mut heads = places.take(MAX_NEIGHBOURS).filter_map(|place| head::leaves_at(&place, &engine.settings, stats));
    let Some(leaves) = heads.find(|leaves| leaves.iter().map(|leaf| leaf.kind).eq(kinds())) else {
        let warning = "the old sidecar cannot be read, so the new one has only the lookup columns that were named now";
        tracing::warn!(file = &*file.version.path, "{warning}");
        return Vec::new();
    };
    head::lookups_among(&leaves).collect()
}
