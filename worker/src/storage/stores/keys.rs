//! A store has only keys. These are the folders that they imply.

use std::collections::BTreeMap;

use object_store::ObjectMeta;

/// Objects by their keys.
pub type Objects = BTreeMap<String, ObjectMeta>;

/// The folders above a key, outermost first, each with its slash. The first is the empty one.
pub fn folders_above(key: &str) -> impl DoubleEndedIterator<Item = &str> {
    std::iter::once("").chain(key.match_indices('/').map(|(at, _)| &key[..=at]))
}

/// The keys that start with `folder`, without it.
pub fn keys_in<'a>(objects: &'a Objects, folder: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let folder = folder.to_owned();
    objects.range(folder.clone()..).map_while(move |(key, _)| key.strip_prefix(&folder))
}
