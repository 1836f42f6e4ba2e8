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

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use pagescan_protocol::api::{Costed, Listing};
use pagescan_protocol::lake::{AsOf, CATALOG_SCHEME, Lake};

use self::log::{Format, Log};
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::{in_parallel, without_panic};
use crate::storage::{FileStat, Found, Storage, file_changed};
use crate::{Error, ErrorKind, Result, Stats};

/// For more files of one folder than this, the folder is listed. Otherwise each is looked up.
const FEW_FILES: usize = 8;

/// The state of the log at a location or, if there is none, the files there.
pub fn list(metadata: &MetadataCache, location: &str) -> Result<Costed<Listing>> {
    let of_log = |log| (Listing { log: Some(log), ..Listing::default() }, Stats::default());
    if location.starts_with(CATALOG_SCHEME) {
        return iceberg::catalog::state(metadata.storage(), location)
            .map(of_log)
            .map_err(|error| error.in_file(location));
    }
    match Log::find(metadata.storage(), location) {
        Ok(Some(log)) => Ok(of_log(log.state())),
        Ok(None) => metadata.list(location),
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

/// Those of these files that are there. The paths are sorted.
pub fn list_files(metadata: &MetadataCache, paths: &[Arc<str>]) -> Result<Costed<Listing>> {
    let mut folders = BTreeMap::<&str, Vec<&str>>::new();
    for path in paths {
        folders.entry(paths::folder_of(path)).or_default().push(path);
    }
    let look = |(folder, paths): (&str, Vec<&str>), _: &mut Stats| present(metadata.storage(), folder, &paths);
    let mut files = in_parallel(Vec::from_iter(folders), look)?.0.concat();
    files.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    metadata.list_found(Found { prefix: 0, files })
}

fn present(storage: &dyn Storage, folder: &str, paths: &[&str]) -> Result<Vec<(String, FileStat)>> {
    let all =
        (paths.len() > FEW_FILES).then(|| storage.files_in(folder).map(HashMap::<_, _>::from_iter)).transpose()?;
    let mut files = Vec::new();
    for &path in paths {
        let stat = match &all {
            Some(all) => all.get(&path[folder.len()..]).copied(),
            None => match storage.resolve(path).and_then(|address| storage.stat(&address)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                stat => Some(stat.map_err(|error| error.in_file(path))?),
            },
        };
        files.extend(stat.map(|stat| (path.to_owned(), stat)));
    }
    Ok(files)
}
