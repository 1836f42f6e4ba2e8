//! Refuses as plain folders the tables whose own logs say which objects count, as for local folders.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::client::Client;
use super::keys::{Objects, folders_above, keys_in};
use super::version::Version;
use crate::Result;
use crate::storage::local::lakes::{self, TOP_MARKERS, UNFINISHED};

/// What kind of table `folder` is, and the entry that shows it.
fn marked<'a>(
    objects: &Objects,
    folder: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Option<(&'static str, &'a str)> {
    let is_icebergs =
        || keys_in(objects, &format!("{folder}metadata/")).filter(|name| !name.contains('/')).any(lakes::is_telling);
    let has = |path: &str| objects.contains_key(&format!("{folder}{path}"));
    names.into_iter().find_map(|name| Some((lakes::kind_of(name, is_icebergs, has)?, name)))
}

/// Refuses a folder within such a table, as far up as `top`.
pub async fn check_above(client: &Client, folder: &Path, top: &Path) -> Result<()> {
    let is_readable = |above: &&str| !folder.is_root() && (top.is_root() || above.len() > top.as_ref().len());
    let above: Vec<&str> = folders_above(folder.as_ref()).filter(is_readable).collect();
    let mut probes = Vec::new();
    for marker in TOP_MARKERS.into_iter().chain([UNFINISHED, "schema"]) {
        probes.extend(above.iter().filter_map(|above| Path::parse(format!("{above}{marker}")).ok()));
    }
    let mut samples = Vec::new();
    for probe in &probes {
        samples.push(client.sample(probe));
    }
    let samples = try_join_all(samples).await?.into_iter().flatten();
    let objects: Objects = samples.map(|object| (object.location.to_string(), object)).collect();
    for above in above {
        let is_there = |name: &&str| keys_in(&objects, &format!("{above}{name}/")).next().is_some();
        let own = folder.as_ref()[above.len()..].split('/').next().filter(|name| lakes::is_hive_transaction(name));
        let present = TOP_MARKERS.into_iter().chain([UNFINISHED]).filter(is_there);
        if let Some((kind, marker)) = marked(&objects, above, present.chain(own)) {
            return Err(lakes::refusal("lies within", kind, marker));
        }
    }
    Ok(())
}

/// `objects` are all that lie below `listed`. Refuses such a table at `named`, or wherever objects are `taken` from one.
pub async fn check(client: &Client, objects: &Objects, listed: &str, named: &str, taken: &[ObjectMeta]) -> Result<()> {
    let passed = taken.iter().flat_map(|object| folders_above(object.location.as_ref())).chain([named]);
    for folder in BTreeSet::from_iter(passed.filter(|folder| folder.len() >= listed.len())) {
        let names = BTreeSet::from_iter(keys_in(objects, folder).filter_map(|below| below.split('/').next()));
        if let Some((kind, marker)) = marked(objects, folder, names.iter().copied()) {
            return Err(lakes::refusal("is", kind, marker).noting(format!("the table is at /{folder}")));
        }
        let mut reads = Vec::new();
        for name in names.iter().filter(|name| name.starts_with("_committed_")) {
            reads.extend(objects.get(&format!("{folder}{name}")).map(|object| content(client, name, object)));
        }
        let commits = HashMap::<_, _>::from_iter(try_join_all(reads).await?);
        let names = Vec::from_iter(names.into_iter().map(str::to_owned));
        lakes::check_commits(&names, |name| Ok(commits.get(name).cloned().unwrap_or_default()))?;
    }
    Ok(())
}

async fn content(client: &Client, name: &str, object: &ObjectMeta) -> Result<(String, Vec<u8>)> {
    let pieces = match object.size {
        0 => Vec::new(),
        size => client.get(&object.location, &Version::of(object)?, 0..size).await?,
    };
    Ok((name.to_owned(), pieces.concat()))
}
