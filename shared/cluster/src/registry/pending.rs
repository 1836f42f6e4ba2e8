//! Reads and saves file lists. What etcd cannot take now is kept in memory, and counts until it can.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use pagescan_error::Result;

use super::lists::{DIGESTS, Found, MISSING, Moment, Paths, PendingList, Place, key, may_lie_under, storing, union};
use super::mirror::Registry;
use super::parts::Writing;
use super::records::{LISTS, State, format_revision};
use crate::stores::is_url;

impl Registry {
    pub fn now(&self) -> Moment {
        Moment(self.read(format_revision), Instant::now())
    }

    /// While this stays the same, noting the same lists again changes nothing. `None` if some are not saved yet.
    pub fn settled_revision(&self) -> Option<i64> {
        let is_saved = self.unsaved.lock().is_empty();
        is_saved.then(|| self.read(format_revision))
    }

    /// Every file that a folder should have, missing ones too. `None` if it was never listed for a table at
    /// this location.
    pub fn last_listed(&self, location: &str, folder: &str) -> Result<Option<Paths>> {
        if is_url(location) {
            return Ok(Some(Paths::default()));
        }
        let place = (location.to_owned(), folder.to_owned());
        let unsaved = self.unsaved.lock().get(&place).cloned();
        self.read(|state| {
            let (present, missing) = match unsaved {
                Some(seen) => state.reconcile(&place, &seen)?,
                None if !state.entries.contains_key(&key(LISTS, &place)) => return Ok(None),
                None => (state.items(&key(LISTS, &place))?, state.items(&key(MISSING, &place))?),
            };
            Ok(Some(if missing.is_empty() { present } else { union(&[&present, &missing]) }))
        })
    }

    /// What is missing from each folder that may belong to a location, as folders and paths.
    pub fn missing(&self, location: &str) -> Result<Vec<(String, Arc<str>)>> {
        if is_url(location) {
            return Ok(Vec::new());
        }
        let unsaved = self.unsaved.lock().clone();
        self.read(|state| {
            let mut all = Vec::new();
            for place in state.places(MISSING).chain(unsaved.keys().cloned()).collect::<BTreeSet<_>>() {
                let own = (location.to_owned(), place.1.clone());
                let has_own_list = state.entries.contains_key(&key(LISTS, &own)) || unsaved.contains_key(&own);
                if has_own_list && place != own {
                    continue;
                }
                let missing = match unsaved.get(&place) {
                    Some(seen) => state.reconcile(&place, seen)?.1,
                    None => state.items(&key(MISSING, &place))?,
                };
                let wanted = missing.iter().filter(|path| has_own_list || may_lie_under(path, location));
                all.extend(wanted.map(|path| (place.1.clone(), path.clone())));
            }
            Ok(all)
        })
    }

    /// Remembers what folders hold under a location, if it is a table's. Says whether there is anything to save.
    pub fn note_lists(&self, location: &str, began: Moment, lists: Vec<Found>) -> Result<bool> {
        if is_url(location) {
            return Ok(false);
        }
        let pending = |Found { folder, run, paths }| {
            ((location.to_owned(), folder), PendingList { run, paths, began, inherited: Paths::default() })
        };
        let lists: BTreeMap<Place, PendingList> = lists.into_iter().map(pending).collect();
        let changed = !self.read(|state| storing(state, &lists))?.is_empty();
        let mut unsaved = self.unsaved.lock();
        for (place, mut seen) in lists {
            match unsaved.get(&place) {
                None if changed => {}
                Some(other) if other.began < began && other.run == seen.run => seen.inherited = other.inherited.clone(),
                Some(other) if other.began < began => seen.inherited = union(&[&other.inherited, &other.paths]),
                _ => continue,
            }
            unsaved.insert(place, seen);
        }
        Ok(!unsaved.is_empty())
    }

    /// Lists that cannot be saved stay in memory until the next call.
    pub async fn save_lists(&self) -> Result<()> {
        let seen = self.unsaved.lock().clone();
        if !seen.is_empty() {
            self.update(|state| storing(state, &seen)).await?;
            self.unsaved.lock().retain(|place, now| seen.get(place).is_none_or(|saved| saved.began != now.began));
        }
        Ok(())
    }

    /// The digests that a folder's worker has saved, each after its file's stamp.
    pub fn digests(&self, folder: &str) -> Result<Vec<(u64, u64)>> {
        let pair = |item: &Arc<str>| {
            let (stamp, digest) = item.split_once(' ')?;
            u64::from_str_radix(stamp, 16).ok().zip(u64::from_str_radix(digest, 16).ok())
        };
        self.read(|state| {
            let own = state.places(DIGESTS).filter(|(_, other)| other == folder);
            let lists = own.map(|place| state.items(&key(DIGESTS, &place))).collect::<Result<Vec<_>>>()?;
            Ok(lists.iter().flat_map(|list| list.iter().filter_map(pair)).collect())
        })
    }

    pub async fn save_digests(&self, location: &str, folder: &str, digests: &[(u64, u64)]) -> Result<()> {
        let place = (location.to_owned(), folder.to_owned());
        let items: Vec<Arc<str>> =
            digests.iter().map(|(stamp, digest)| format!("{stamp:x} {digest:x}").into()).collect();
        let plan = |state: &State| {
            let mut writing = Writing::new(state);
            if state.keeps(&place, &state.locations()?) {
                writing.optional_list(key(DIGESTS, &place), &items)?;
            }
            Ok(writing.changes)
        };
        if self.read(plan)?.is_empty() { Ok(()) } else { self.update(plan).await }
    }
}
