//! Which nodes have each file, and how an operator gives up those that are gone for good.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result, choices};

use super::Registry;
use super::lists::{MISSING, OUTLINE, Paths, covers, key};
use super::parts::Writing;
use super::records::{FOLDERS, LISTS, State};
use super::store::Change;

/// The nodes that a table's file is listed for.
#[derive(Debug, Default)]
pub struct Copies {
    /// Running or away.
    pub held: BTreeSet<String>,
    pub missing: BTreeSet<String>,
}

/// What forgetting a node would cost.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loss {
    /// They would leave their tables.
    pub files: Vec<Arc<str>>,
    /// Locations where it may have the only copies, since there is no list of its files there.
    pub unlisted: BTreeSet<String>,
}

impl State {
    /// Every file of every table.
    pub fn files(&self) -> Result<BTreeMap<Arc<str>, Copies>> {
        let mut files = BTreeMap::<_, Copies>::new();
        for kind in [LISTS, MISSING] {
            for place in self.places(kind).filter(|(location, _)| location != OUTLINE) {
                for path in self.items(&key(kind, &place))?.iter() {
                    let Copies { held, missing } = files.entry(path.clone()).or_default();
                    if kind == LISTS { held } else { missing }.insert(place.1.clone());
                }
            }
        }
        Ok(files)
    }

    /// Of a node that is running, only the missing files can be forgotten.
    pub fn loss(&self, folder: &str) -> Result<Loss> {
        let known: Vec<String> = self.folders()?.into_iter().map(|(id, _)| id).collect();
        if !known.iter().any(|id| id == folder) {
            let message = format!("no node {folder}; the nodes are: {}", choices(known));
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let away = self.is_away(folder);
        if !away && !self.places(MISSING).any(|(_, other)| other == folder) {
            return Err(Error::invalid(format!("the node {folder} is running, and misses no file; stop it first")));
        }
        let only_there = |Copies { held, missing }: &Copies| {
            (away || held.is_empty()) && held.iter().chain(missing).all(|other| other == folder)
        };
        let files = self.files()?.into_iter().filter(|(_, copies)| only_there(copies)).map(|(path, _)| path).collect();

        let (locations, key_of) = (self.locations()?, |kind, at: &str| key(kind, &(at.to_owned(), folder.to_owned())));
        let has_no_list = |location: &&String| away && !self.entries.contains_key(&key_of(LISTS, location));
        let mut unlisted: BTreeSet<String> = locations.iter().filter(has_no_list).cloned().collect();
        for kind in [LISTS, MISSING].into_iter().filter(|&kind| away || kind == MISSING) {
            let outline = self.items(&key_of(kind, OUTLINE))?;
            let outside = outline.iter().filter(|entry| !locations.iter().any(|location| covers(location, entry)));
            unlisted.extend(outside.map(|entry| entry.to_string()));
        }
        Ok(Loss { files, unlisted })
    }

    /// The keys and the files of what may be forgotten: all that is missing, and the lists of nodes that are away.
    fn out_of_reach(&self) -> Result<Vec<(String, Paths)>> {
        let away = self.places(LISTS).filter(|(_, folder)| self.is_away(folder)).map(|place| key(LISTS, &place));
        let keys = away.chain(self.places(MISSING).map(|place| key(MISSING, &place)));
        keys.map(|key| self.items(&key).map(|paths| (key, paths))).collect()
    }
}

impl Registry {
    /// Gives up a data folder that is away, or what a running one misses, if that costs just what was agreed to.
    pub async fn forget_folder(&self, folder: &str, agreed: &Loss) -> Result<()> {
        let changed = || Error::invalid(format!("the files of the node {folder} have changed meanwhile; try again"));
        let plan = |state: &State| {
            let loss = state.loss(folder)?;
            let is_new = |path| agreed.files.binary_search(path).is_err();
            if loss.files.iter().any(is_new) || !loss.unlisted.is_subset(&agreed.unlisted) {
                return Err(changed());
            }
            if state.is_away(folder) {
                return Ok(vec![Change::Delete(format!("{FOLDERS}{folder}"))]);
            }
            let own = state.places(MISSING).filter(|(_, other)| other == folder);
            Ok(own.map(|place| Change::Delete(key(MISSING, &place))).collect())
        };
        self.update(plan).await
    }

    pub async fn forget_files(&self, files: &[String]) -> Result<()> {
        let (gone, before): (HashSet<&str>, _) =
            (files.iter().map(String::as_str).collect(), self.read(State::out_of_reach)?);
        let listed: HashSet<&str> = before.iter().flat_map(|(_, paths)| paths.iter().map(|path| &**path)).collect();
        if let Some(unknown) = files.iter().find(|file| !listed.contains(file.as_str())) {
            let message = "no node that is away was holding this file, and none misses it";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(unknown));
        }
        let plan = |state: &State| {
            let mut writing = Writing::new(state);
            for (key, paths) in state.out_of_reach()? {
                let kept: Vec<_> = paths.iter().filter(|path| !gone.contains(&***path)).cloned().collect();
                match key.starts_with(MISSING) {
                    _ if kept.len() == paths.len() => {}
                    true => writing.optional_list(key, &kept)?,
                    false => writing.list(key, &kept)?,
                }
            }
            Ok(writing.changes)
        };
        self.update(plan).await
    }
}
