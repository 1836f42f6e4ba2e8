//! How a long list lies in etcd: as the hashes of its parts.
//!
//! A list is cut into parts where an item's hash says so, and a part's key is its own hash. So a new file
//! rewrites one part, and folders with the same files share all of them.

use std::collections::HashSet;
use std::sync::Arc;

use pagescan_error::{Error, Result};
use twox_hash::XxHash64;

use super::records::{LISTS, State, parse, put};
use super::store::Change;

pub(super) const PARTS: &str = "parts/";
/// A coordinator that knows only `lists/` deletes every key under `parts/` that those do not name.
pub(super) const OTHER_PARTS: &str = "other_parts/";
const USUAL_PART_ITEMS: u64 = 512;
const MAX_PART_BYTES: usize = 128 << 10;

/// The key of a part of the list that has the key `list`.
pub(super) fn part_key(list: &str, hash: &str) -> String {
    format!("{}{hash}", if list.starts_with(LISTS) { PARTS } else { OTHER_PARTS })
}

/// Each part, with its hash.
fn cut(items: &[Arc<str>]) -> Vec<(String, &[Arc<str>])> {
    let (mut parts, mut start, mut bytes, mut hash) = (Vec::new(), 0, 0, 0);
    for (at, item) in items.iter().enumerate() {
        (bytes, hash) = (bytes + item.len(), XxHash64::oneshot(hash, item.as_bytes()));
        let ends = XxHash64::oneshot(0, item.as_bytes()).is_multiple_of(USUAL_PART_ITEMS);
        if ends || bytes > MAX_PART_BYTES || at + 1 == items.len() {
            parts.push((format!("{hash:016x}"), &items[start..=at]));
            (start, bytes, hash) = (at + 1, 0, 0);
        }
    }
    parts
}

/// The changes that would store some lists, each list's parts before it.
pub(super) struct Writing<'a> {
    state: &'a State,
    added: HashSet<String>,
    pub changes: Vec<Change>,
}

impl<'a> Writing<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, added: HashSet::new(), changes: Vec::new() }
    }

    pub fn list(&mut self, key: String, items: &[Arc<str>]) -> Result<()> {
        let parts = cut(items);
        let hashes: Vec<String> = parts.iter().map(|(hash, _)| hash.clone()).collect();
        if self.state.read::<Vec<String>>(&key)?.as_ref() == Some(&hashes) {
            return Ok(());
        }
        for (hash, items) in parts {
            let key = part_key(&key, &hash);
            if !self.state.entries.contains_key(&key) && self.added.insert(key.clone()) {
                self.changes.push(put(key, &items));
            }
        }
        self.changes.push(put(key, &hashes));
        Ok(())
    }

    /// For a list that has no key while it is empty.
    pub fn optional_list(&mut self, key: String, items: &[Arc<str>]) -> Result<()> {
        if !items.is_empty() {
            return self.list(key, items);
        }
        self.changes.extend(self.state.entries.contains_key(&key).then_some(Change::Delete(key)));
        Ok(())
    }
}

impl State {
    /// Empty if there is no such key.
    pub(super) fn items(&self, key: &str) -> Result<Arc<[Arc<str>]>> {
        let mut items = Vec::new();
        for key in self.read::<Vec<String>>(key)?.iter().flatten().map(|hash| part_key(key, hash)) {
            let missing = || Error::unsupported(format!("the key {key} is missing from etcd"));
            items.extend(parse::<Vec<Arc<str>>>(&key, self.entries.get(&key).ok_or_else(missing)?)?);
        }
        Ok(items.into())
    }
}
