//! Rows that are deleted by their position, in files of positions or in deletion vectors.

use std::collections::HashMap;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use pagescan_protocol::lake::LakeField;
use roaring::RoaringTreemap;

use super::avro::required;
use super::manifests::{Content, Entry};
use crate::lake::read::{self, unparsable};
use crate::lake::{bitmap, fields};
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::in_parallel;
use crate::{Result, Stats};

/// The rows that one delete file takes from each data file, by that file's place among them.
type Deleted = HashMap<usize, RoaringTreemap>;

/// For each data file. A vector holds all that was deleted before it, so it takes the place of any positions.
pub fn deleted(
    cache: &MetadataCache,
    data: &[Entry],
    deletes: &[Entry],
    stats: &mut Stats,
) -> Result<Vec<RoaringTreemap>> {
    let by_path =
        HashMap::<&str, usize>::from_iter(data.iter().enumerate().map(|(at, own)| (own.recorded.as_str(), at)));
    let read = |delete: &Entry, stats: &mut Stats| {
        let find = |path: &str| by_path.get(path).copied().filter(|&at| data[at].sequence <= delete.sequence);
        match delete.content {
            _ if delete.target.as_ref().is_some_and(|target| find(target).is_none()) => Ok(Deleted::new()),
            Content::Positions => positions(cache, &delete.path, &find, stats),
            Content::Vector { offset, length, rows } => {
                let target = required(delete.target.as_deref().and_then(find), "referenced_data_file")?;
                let bytes = read::range(cache.storage(), &delete.path, offset, length, stats)?;
                Ok([(target, bitmap::framed(&bytes, rows).map_err(|error| error.in_file(&delete.path))?)].into())
            }
            Content::Data | Content::Equality(_) => Ok(Deleted::new()),
        }
    };
    let (found, cost) = in_parallel(deletes.iter().collect(), read)?;
    stats.add(&cost);
    let (mut vectors, mut listed) = (Deleted::new(), Deleted::new());
    for (delete, own) in deletes.iter().zip(found) {
        let all = if delete.content == Content::Positions { &mut listed } else { &mut vectors };
        own.into_iter().for_each(|(at, rows)| *all.entry(at).or_default() |= rows);
    }
    Ok((0..data.len()).map(|at| vectors.remove(&at).or(listed.remove(&at)).unwrap_or_default()).collect())
}

fn positions(
    cache: &MetadataCache,
    path: &str,
    find: &dyn Fn(&str) -> Option<usize>,
    stats: &mut Stats,
) -> Result<Deleted> {
    let column = |name: &str, data_type| LakeField { names: vec![name.to_owned()], ..fields::flat(name, data_type) };
    let (wanted, mut deleted) =
        ([column("file_path", DataType::Utf8View), column("pos", DataType::Int64)], Deleted::new());
    read::columns(cache, path, &wanted, stats, &mut |arrays, _| {
        let [Some(paths), Some(rows)] = arrays.as_slice() else { return Err(unparsable("it lacks file_path or pos")) };
        for (path, row) in paths.as_string_view().iter().zip(rows.as_primitive::<Int64Type>()) {
            let (Some(path), Some(row @ 0..)) = (path, row) else {
                return Err(unparsable("a position is null or negative"));
            };
            if let Some(at) = find(path) {
                deleted.entry(at).or_default().insert(row as u64);
            }
        }
        Ok(())
    })?;
    Ok(deleted)
}
