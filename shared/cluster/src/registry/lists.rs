//! The files that each data folder was last seen to hold under each table's location.
//!
//! Only a worker that saw a file can say that it was deleted. So each list names the run of the worker that
//! gave it, and what a later run does not find is *missing*: it stays in its table until it is back or forgotten.
//!
//! ```text
//! run 1 lists a b c    present: a b c
//! run 1 lists a b      present: a b                  c was deleted
//! run 2 lists a        present: a      missing: b    a drive may have failed to mount
//! run 2 lists a b      present: a b
//! ```
//!
//! The list of a Delta Lake or Iceberg table has one entry, a [`LogEnd`].

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use pagescan_error::Result;
use pagescan_protocol::lake::LogEnd;

use super::parts::{OTHER_PARTS, PARTS, Writing, part_key};
use super::records::{FOLDERS, LISTS, State, put};
use super::store::Change;
use crate::stores::is_url;

pub(super) const MISSING: &str = "missing/";
const RUNS: &str = "runs/";
pub(super) const DIGESTS: &str = "digests/";

/// The location, which no table can have, of a list that stands for the files outside tables. It has `PATH/` for
/// each folder, at any depth, that has files directly in it, and [`TOP_FILES`] if the data folder itself has.
pub const OUTLINE: &str = "/";
pub const TOP_FILES: &str = "*";

/// Sorted.
pub type Paths = Arc<[Arc<str>]>;

/// When a listing began: the registry's revision, and this process's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(super) i64, pub(super) Instant);

/// What a worker found under a location.
#[derive(Debug, Clone)]
pub struct Found {
    pub folder: String,
    pub run: u64,
    pub paths: Paths,
}

/// A listing that etcd does not have yet.
#[derive(Debug, Clone)]
pub(super) struct PendingList {
    pub run: u64,
    pub paths: Paths,
    pub began: Moment,
    /// What earlier runs had, in lists that were never saved.
    pub inherited: Paths,
}

/// A location and a folder.
pub(super) type Place = (String, String);

pub(super) fn key(kind: &str, (location, folder): &Place) -> String {
    format!("{kind}{}", serde_json::json!([location, folder]))
}

pub(super) fn union(lists: &[&Paths]) -> Paths {
    lists.iter().flat_map(|list| list.iter().cloned()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|step| !matches!(*step, "" | "."))
}

/// Whether a location names every file that an entry of an outline stands for. A glob may leave some out.
pub(super) fn covers(location: &str, entry: &str) -> bool {
    let mut below = steps(entry);
    steps(location).all(|step| below.next() == Some(step))
}

/// Whether a file, or an entry of an outline, may be among what a location names. A glob counts up to its
/// first wildcard.
pub fn may_lie_under(path: &str, location: &str) -> bool {
    let fixed = steps(location).take_while(|step| !step.contains(['*', '?', '[', '{']));
    fixed.zip(steps(path)).all(|(one, other)| one == other)
}

/// The changes that would store these lists.
pub(super) fn storing<'a>(
    state: &State,
    seen: impl IntoIterator<Item = (&'a Place, &'a PendingList)>,
) -> Result<Vec<Change>> {
    let (mut writing, locations) = (Writing::new(state), state.locations()?);
    for (place, seen) in seen.into_iter().filter(|(place, _)| state.keeps(place, &locations)) {
        let (present, missing) = state.reconcile(place, seen)?;
        // In this order, no file is lost if only the first changes are made.
        writing.optional_list(key(MISSING, place), &missing)?;
        if state.read(&key(RUNS, place))? != Some(seen.run) {
            writing.changes.push(put(key(RUNS, place), &seen.run));
        }
        writing.list(key(LISTS, place), &present)?;
    }
    Ok(writing.changes)
}

/// Deletes the lists of dropped tables and forgotten folders, and then the parts that no list has.
pub(super) fn unused(state: &State) -> Result<Vec<Change>> {
    let (locations, mut used, mut changes) = (state.locations()?, HashSet::<String>::new(), Vec::new());
    for kind in [LISTS, MISSING, RUNS, DIGESTS] {
        for place in state.places(kind) {
            let key = key(kind, &place);
            if !state.keeps(&place, &locations) {
                changes.extend(state.entries.contains_key(&key).then_some(Change::Delete(key)));
            } else if kind != RUNS {
                used.extend(state.read::<Vec<String>>(&key)?.iter().flatten().map(|hash| part_key(&key, hash)));
            }
        }
    }
    for prefix in [PARTS, OTHER_PARTS] {
        let parts = state.under(prefix).map(|(hash, _)| format!("{prefix}{hash}"));
        changes.extend(parts.filter(|part| !used.contains(part)).map(Change::Delete));
    }
    Ok(changes)
}

impl State {
    /// Those that have a key of this kind.
    pub(super) fn places<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = Place> {
        self.under(kind).filter_map(|(key, _)| serde_json::from_str(key).ok())
    }

    /// Those that have lists. A dropped table's stays among them while it misses files, which only `forget` gives up.
    pub fn locations(&self) -> Result<BTreeSet<String>> {
        let mut locations = self.table_locations()?;
        locations.retain(|location| !is_url(location));
        let lacking = self.places(MISSING).filter(|(location, folder)| location != OUTLINE && self.knows(folder));
        locations.extend(lacking.map(|(location, _)| location));
        Ok(locations)
    }

    fn knows(&self, folder: &str) -> bool {
        self.entries.contains_key(&format!("{FOLDERS}{folder}"))
    }

    pub(super) fn keeps(&self, (location, folder): &Place, locations: &BTreeSet<String>) -> bool {
        (location == OUTLINE || locations.contains(location)) && self.knows(folder)
    }

    /// The files that are present and those that are missing, given what is stored and what was seen.
    pub(super) fn reconcile(&self, place: &Place, seen: &PendingList) -> Result<(Paths, Paths)> {
        let list = key(LISTS, place);
        let mut known = union(&[&self.items(&key(MISSING, place))?, &seen.inherited]);
        let mut present = seen.paths.clone();
        if self.read(&key(RUNS, place))? != Some(seen.run) {
            known = union(&[&known, &self.items(&list)?]);
        } else if self.entries.get(&list).is_some_and(|stored| stored.revision > seen.began.0) {
            // A list that was stored after this listing began may be newer or older, so the files of both count.
            present = union(&[&present, &self.items(&list)?]);
        }
        let logs = Vec::from_iter(present.iter().filter_map(|entry| LogEnd::parse(entry)));
        // A table's log says itself which files it needs.
        let is_settled = |path: &str| logs.iter().any(|log| log.reaches(path) || LogEnd::parse(path).is_none());
        let missing =
            known.iter().filter(|path| present.binary_search(path).is_err() && !is_settled(path)).cloned().collect();
        Ok((present, missing))
    }
}
