//! Iceberg, versions 1 to 3:
//!
//! ```text
//! metadata file -> snapshot -> manifest list -> manifests -> data files, and the delete files that apply to them
//! ```

mod avro;
pub mod catalog;
mod equality;
mod manifests;
mod metadata;
mod positions;
mod schema;
mod values;

use pagescan_protocol::lake::{AsOf, Lake, LakeField, LakeFile};

use self::equality::EqualityDeletes;
use self::manifests::{Content, Entry};
pub use self::metadata::Table;
use super::bitmap;
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::in_parallel;
use crate::{Result, Stats};

pub fn read(cache: &MetadataCache, table: Table, as_of: AsOf, stats: &mut Stats) -> Result<Lake> {
    let snapshot = table.snapshot(as_of)?;
    let schema = table.schema(snapshot.filter(|_| as_of != AsOf::Now))?;
    let columns = schema::columns(schema, &table.name_mapping()?)?;
    let entries = snapshot.map(|snapshot| manifests::entries(cache.storage(), &table, snapshot, &columns, stats));
    let (data, deletes): (Vec<_>, Vec<_>) =
        entries.transpose()?.into_iter().flatten().partition(|entry| entry.content == Content::Data);

    let by_position = positions::deleted(cache, &data, &deletes, stats)?;
    let by_value = EqualityDeletes::read(cache, &table, &deletes, stats)?;
    let file = |(entry, mut deleted): (Entry, _), stats: &mut Stats| {
        by_value.apply(cache, &table, &entry, &mut deleted, stats)?;
        let value =
            |(at, column): (usize, &LakeField)| Some(entry.identity_value(&table, column)?.map(|value| (at, value)));
        let partition = columns.iter().enumerate().filter_map(value).collect::<Result<_>>()?;
        Ok(LakeFile {
            path: entry.path.into(),
            partition,
            bounds: entry.bounds,
            rows: entry.rows,
            deleted: bitmap::ranges(&deleted),
        })
    };
    let (files, cost) = in_parallel(data.into_iter().zip(by_position).collect(), file)?;
    stats.add(&cost);
    Ok(Lake { id: table.table_uuid.unwrap_or(table.location), age: table.last_updated_ms, columns, files })
}
