//! Which objects a location names, by the rules for local folders.

use futures::future::{join, try_join_all};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::client::Client;
use super::keys::{Objects, folders_above, keys_in};
use super::lakes;
use super::url::{ObjectUrl, Service};
use crate::storage::file_changed;
use crate::storage::local::pattern::{Pattern, WILDCARDS, is_debris, is_hidden};
use crate::{Error, Result};

/// Tools make an object for each folder, which is empty or holds a word such as `placeholder`. No Parquet file is as small.
fn may_be_folder(object: &ObjectMeta) -> bool {
    object.size <= 32
}

pub enum Named {
    Object(ObjectMeta),
    /// The key of the folder that the location spelt out, with its slash unless it is empty, and objects below that.
    Below(String, Vec<ObjectMeta>),
}

/// Up to the first name with a wildcard below `top`, whose own names are as they are.
pub fn fixed_part(key: &Path, top: &Path) -> Path {
    let wild = key.parts().skip(top.parts_count()).position(|name| name.as_ref().contains(WILDCARDS));
    key.parts().take(wild.map_or(usize::MAX, |at| top.parts_count() + at)).collect()
}

fn with_slash(folder: &Path) -> String {
    if folder.is_root() { String::new() } else { format!("{folder}/") }
}

/// A location is an object, a folder or, if nothing has that very name, a glob. Nothing above `top` is looked at.
pub async fn search(client: &Client, url: &ObjectUrl, is_folder: bool, top: &Path) -> Result<Option<Named>> {
    let may_be_object = !is_folder && !url.key.is_root();
    if url.bucket.service == Service::Web {
        return match may_be_object {
            true => Ok(client.head(&url.key).await?.map(Named::Object)),
            false => Err(Error::unsupported("a web server's folders cannot be listed; name one file")),
        };
    }
    let object = if may_be_object { client.head(&url.key).await? } else { None };
    if let Some(object) = object.as_ref().filter(|object| !may_be_folder(object)) {
        return Ok(Some(Named::Object(object.clone())));
    }
    let fixed = fixed_part(&url.key, top);
    let (objects, above) = join(all_below(client, &fixed), lakes::check_above(client, &fixed, top)).await;
    let objects = objects?;
    above?;

    let (whole, listed) = (with_slash(&url.key), with_slash(&fixed));
    let is_spelt_out = |folder: &&str| *folder == listed || keys_in(&objects, folder).next().is_some();
    let folder = folders_above(&whole).rfind(is_spelt_out).unwrap_or(&listed);
    let pattern = Some(&whole[folder.len()..]).filter(|rest| !rest.is_empty()).map(Pattern::new).transpose()?;
    let taken = keys_in(&objects, folder).filter(|below| is_taken(below, pattern.as_ref()));
    let taken = without_folders(client, &objects, taken.map(|below| &objects[&format!("{folder}{below}")])).await?;
    lakes::check(client, &objects, &listed, folder, &taken).await?;
    Ok(match object {
        Some(object) if taken.is_empty() => Some(Named::Object(object)),
        _ => Some(Named::Below(folder.to_owned(), taken)),
    })
}

/// The id in a name that `COPY` gave, such as `part-00007-5d41402abc4b2a76.parquet`.
fn copy_id(object: &ObjectMeta) -> Option<&str> {
    let (_, id) = object.location.filename()?.strip_prefix("part-")?.strip_suffix(".parquet")?.split_once('-')?;
    Some(id).filter(|id| id.len() == 16)
}

/// A `COPY` may begin to overwrite a folder between two pages of its listing, which then has old files and new ones and no
/// mark. So a long listing with the files of a `COPY` among others counts only if the next is the same.
async fn at_one_moment(client: &Client, folder: &Path) -> Result<Vec<ObjectMeta>> {
    const PAGE: usize = 1000;
    const TRIES: usize = 4;
    let mut all = client.all_below(folder).await?;
    for _ in 0..TRIES {
        let mut ids = all.iter().filter(|object| !may_be_folder(object)).map(copy_id);
        let first = ids.next().flatten();
        if all.len() <= PAGE || ids.all(|id| id == first) {
            return Ok(all);
        }
        if std::mem::replace(&mut all, client.all_below(folder).await?) == all {
            return Ok(all);
        }
    }
    Err(file_changed())
}

async fn all_below(client: &Client, folder: &Path) -> Result<Objects> {
    let (mut all, mut objects) = (at_one_moment(client, folder).await?, Objects::new());
    // Of a file and a folder's object by one name, the later is kept.
    all.sort_by_key(|object| !may_be_folder(object));
    for object in all {
        if let Some(twin) = objects.insert(object.location.to_string(), object).filter(|twin| !may_be_folder(twin)) {
            return Err(Error::invalid(format!("two objects are named {} but for a slash; rename one", twin.location)));
        }
    }
    Ok(objects)
}

/// At any depth, hidden ones too, but not the objects that stand for folders.
pub async fn files_below(client: &Client, folder: &Path) -> Result<Vec<ObjectMeta>> {
    let all = all_below(client, folder).await?;
    without_folders(client, &all, all.values().filter(|object| object.location != *folder)).await
}

/// The objects directly in a folder, hidden ones too.
pub async fn files_in(client: &Client, folder: &ObjectUrl) -> Result<Vec<ObjectMeta>> {
    if folder.bucket.service == Service::Web {
        return Ok(Vec::new());
    }
    let mut objects = client.directly_in(&folder.key).await?;
    objects.retain(|object| object.location != folder.key);
    Ok(objects)
}

/// A pattern takes the objects that it matches, and all below the folders that it matches.
fn is_taken(below: &str, pattern: Option<&Pattern>) -> bool {
    let (mut pattern, mut end) = (pattern, 0);
    for name in below.split('/') {
        let path = &below[..end + name.len()];
        end += name.len() + 1;
        match pattern {
            _ if is_debris(name) => return false,
            None if is_hidden(name) => return false,
            Some(own) if own.takes(path) => pattern = None,
            Some(own) if !own.may_enter(path, name) => return false,
            _ => {}
        }
    }
    pattern.is_none()
}

/// The library lists the object `a/`, which stands for a folder, as `a`. A file that is really so small stays, and is an error.
async fn without_folders(
    client: &Client,
    all: &Objects,
    taken: impl Iterator<Item = &ObjectMeta>,
) -> Result<Vec<ObjectMeta>> {
    let (empty, mut files): (Vec<_>, Vec<_>) = taken.cloned().partition(may_be_folder);
    let mut heads = Vec::new();
    for object in empty.iter().filter(|object| keys_in(all, &with_slash(&object.location)).next().is_none()) {
        heads.push(client.head(&object.location));
    }
    files.extend(try_join_all(heads).await?.into_iter().flatten());
    files.sort_unstable_by(|one, other| one.location.as_ref().cmp(other.location.as_ref()));
    Ok(files)
}
