//! Delta Lake and Iceberg tables: from a table's log to a [`Lake`], which says what files and rows count.
//!
//! Nothing is kept here. A listing gives a stamp of the log, and the coordinator asks for the table when that changes.

mod bitmap;
mod delta;
mod fields;
mod iceberg;
mod log;
mod paths;
mod read;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use pagescan_cluster::stores::is_url;
use pagescan_protocol::api::{Costed, Listing};
use pagescan_protocol::lake::{AsOf, CATALOG_SCHEME, FileGroup, Lake};
use pagescan_protocol::paths::folder_of;

use self::log::{Format, Log};
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::{in_parallel, without_panic};
use crate::storage::{FileStat, Found, Storage, file_changed};
use crate::{Error, ErrorKind, Result, Stats};

/// The state of the log at a location or, if there is none, the files there.
pub fn list(metadata: &MetadataCache, location: &str) -> Result<Costed<Arc<Listing>>> {
    let of_log = |log| (Arc::new(Listing { log: Some(log), ..Listing::default() }), Stats::default());
    if location.starts_with(CATALOG_SCHEME) {
        return iceberg::catalog::state(metadata.storage(), location)
            .map(of_log)
            .map_err(|error| error.in_file(location));
    }
    // Looking for a log first would cost each query a round trip. A listing refuses a folder that has gained one.
    if metadata.plain_urls.get(&location.into()) == Some(true) {
        match metadata.list(location) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                metadata.plain_urls.insert(location.into(), false, location.len())
            }
            outcome => return outcome,
        }
    }
    match Log::find(metadata.storage(), location) {
        Ok(Some(log)) => Ok(of_log(log.state())),
        Ok(None) => metadata.list(location).inspect(|(listing, _)| {
            if is_url(location) && !listing.files.is_empty() {
                metadata.plain_urls.insert(location.into(), true, location.len());
            }
        }),
        // A single file has no log, and the listing's own error is the clearer one.
        Err(error) => {
            let (listing, stats) = metadata.list(location)?;
            let is_file = matches!(&*listing.paths(), [path] if **path == *location);
            if is_file || error.kind() == ErrorKind::Unsupported { Ok((listing, stats)) } else { Err(error) }
        }
    }
}

pub fn read(metadata: &MetadataCache, location: &str, as_of: AsOf) -> Result<Costed<Lake>> {
    let mut stats = Stats::default();
    let read = || {
        let storage = metadata.storage();
        let mut lake = if location.starts_with(CATALOG_SCHEME) {
            iceberg::read(metadata, iceberg::catalog::table(storage, location)?, as_of, &mut stats)?
        } else {
            let log = Log::find(storage, location)?.ok_or_else(file_changed)?;
            match log.format {
                Format::Delta => delta::read(metadata, &log, as_of, &mut stats)?,
                Format::Iceberg => {
                    iceberg::read(metadata, iceberg::Table::current(storage, &log, &mut stats)?, as_of, &mut stats)?
                }
            }
        };
        lake.files.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        match lake.files.windows(2).find(|pair| pair[0].path == pair[1].path) {
            Some(pair) => Err(Error::damaged("the table's log has this file twice").in_file(&pair[0].path)),
            None => Ok(lake),
        }
    };
    let lake = without_panic(read).map_err(|why| Error::damaged(format!("the table's log cannot be read ({why})")));
    Ok((lake.flatten().map_err(|error| error.in_file(location))?, stats))
}

/// Those of these files that are there.
pub fn list_files(metadata: &MetadataCache, groups: &[FileGroup]) -> Result<Costed<Listing>> {
    let look = |group: &FileGroup, _: &mut Stats| present(metadata.storage(), group);
    let mut files = in_parallel(Vec::from_iter(groups), look)?.0.concat();
    files.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    metadata.list_found(Found { prefix: 0, files })
}

fn present(storage: &dyn Storage, FileGroup(paths): &FileGroup) -> Result<Vec<(String, FileStat)>> {
    let folder = paths.first().map_or("", |path| folder_of(path));
    let all = (paths.len() > 1).then(|| storage.files_in(folder).map(HashMap::<_, _>::from_iter)).transpose()?;
    let mut files = Vec::new();
    for path in paths.iter().map(|path| &**path) {
        let stat = match &all {
            Some(all) => path.strip_prefix(folder).and_then(|name| all.get(name)).copied(),
            None => match storage.resolve(path).and_then(|address| storage.stat(&address)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                stat => Some(stat.map_err(|error| error.in_file(path))?),
            },
        };
        files.extend(stat.map(|stat| (path.to_owned(), stat)));
    }
    Ok(files)
}
