//! Delta Lake. A version is the newest checkpoint up to it, and then each commit's files added and removed in turn.

mod actions;
mod bounds;
mod schema;
mod segment;
mod vectors;

use std::collections::HashMap;

use pagescan_format::value::Value;
use pagescan_protocol::lake::{AsOf, Lake, LakeFile};
use pagescan_protocol::names::alike;
use serde_json::Value as Json;

use self::actions::{Action, FileAction, Metadata, Protocol};
use self::schema::Column;
use self::segment::Segment;
use super::log::Log;
use super::paths::resolve_uri;
use super::{bitmap, values};
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::in_parallel;
use crate::{Error, Result, Stats};

/// How many commits are read at once.
const BATCH: usize = 64;

#[derive(Default)]
struct Replay {
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    /// By its path and its deletion vector, which together are what a commit removes.
    files: HashMap<(String, Option<String>), FileAction>,
}

impl Replay {
    /// The actions of one commit have no order, so it removes before it adds.
    fn apply(&mut self, table: &str, actions: Vec<Action>) -> Result<()> {
        let key = |file: &FileAction| -> Result<_> {
            Ok((resolve_uri(table, &file.path)?, file.deletion_vector.as_ref().map(vectors::Descriptor::id)))
        };
        for removed in actions.iter().filter_map(|action| action.remove.as_ref()) {
            // A file that could not be resolved was never added.
            key(removed).iter().for_each(|key| _ = self.files.remove(key));
        }
        for Action { add, meta_data, protocol, .. } in actions {
            self.metadata = meta_data.or(self.metadata.take());
            self.protocol = protocol.or(self.protocol.take());
            if let Some(added) = add {
                self.files.insert(key(&added)?, added);
            }
        }
        Ok(())
    }
}

pub fn read(cache: &MetadataCache, log: &Log, as_of: AsOf, stats: &mut Stats) -> Result<Lake> {
    let (segment, mut replay) = (Segment::of(cache, log, as_of, stats)?, Replay::default());
    let mut read_all = |paths: &[String]| -> Result<Vec<String>> {
        let mut sidecars = Vec::new();
        for paths in paths.chunks(BATCH) {
            let (files, cost) = in_parallel(paths.to_vec(), |path, stats| actions::read(cache, &path, stats))?;
            stats.add(&cost);
            for actions in files {
                for sidecar in actions.iter().filter_map(|action| action.sidecar.as_ref()) {
                    // They all lie in this folder, even if the table has moved since their paths were written.
                    let name = sidecar.path.rsplit('/').next().unwrap_or_default();
                    sidecars.push(resolve_uri(&log.path("_sidecars/"), name)?);
                }
                replay.apply(&log.table, actions)?;
            }
        }
        Ok(sidecars)
    };
    let sidecars = read_all(&segment.checkpoint)?;
    read_all(&sidecars)?;
    read_all(&segment.commits)?;

    let (Some(protocol), Some(metadata)) = (replay.protocol, replay.metadata) else {
        return Err(Error::damaged("the Delta Lake log has no protocol, or no schema"));
    };
    protocol.check()?;
    let columns = schema::columns(&metadata, &protocol)?;
    let file = |((path, _), added): ((String, _), FileAction), stats: &mut Stats| {
        let deleted = added.deletion_vector.as_ref().map(|vector| vector.read(cache.storage(), &log.table, stats));
        let deleted = deleted.transpose().map_err(|error| error.in_file(&path))?;
        // Statistics that cannot be parsed say nothing.
        let stated: Json =
            added.stats.as_ref().and_then(|stated| serde_json::from_str(stated).ok()).unwrap_or_default();
        Ok(LakeFile {
            partition: partition(&added, &columns).map_err(|error| error.in_file(&path))?,
            bounds: bounds::of(&stated, &columns),
            rows: stated["numRecords"].as_u64(),
            deleted: deleted.as_ref().map(bitmap::ranges).unwrap_or_default(),
            path: path.into(),
        })
    };
    let (files, cost) = in_parallel(Vec::from_iter(replay.files), file)?;
    stats.add(&cost);
    let columns = columns.into_iter().map(|column| column.field).collect();
    Ok(Lake { id: metadata.id, age: segment.version, columns, files })
}

/// An empty text is null, whatever the type.
fn partition(added: &FileAction, columns: &[Column]) -> Result<Vec<(usize, Option<Value>)>> {
    let value = |(at, column): (usize, &Column)| {
        let field = &column.field.field;
        let text = added
            .partition_values
            .iter()
            .flatten()
            .find(|(key, _)| alike(key, &column.stored_name))
            .and_then(|(_, text)| text.as_deref());
        let parse = |text: &str| {
            let unfit = || Error::damaged(format!("the partition value '{text}' does not fit the column's type"));
            values::parse(text, field.data_type()).ok_or_else(|| unfit().in_column(field.name()))
        };
        Ok((at, text.filter(|text| !text.is_empty()).map(parse).transpose()?))
    };
    let is_wanted = |(_, column): &(usize, &Column)| column.is_partition && column.field.unreadable.is_none();
    columns.iter().enumerate().filter(is_wanted).map(value).collect()
}
