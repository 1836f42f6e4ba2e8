//! Rows that are deleted by their values. The compared columns of each data file are read once for each version of the
//! table, so that scans have only positions to deal with. A null equals a null.

use std::collections::{BTreeMap, HashMap};

use arrow::row::{RowConverter, SortField};
use pagescan_format::value::repeated;
use pagescan_protocol::lake::LakeField;
use roaring::RoaringTreemap;

use super::manifests::{Content, Entry, Partition};
use super::metadata::Table;
use super::schema;
use crate::lake::read::{self, unparsable};
use crate::metadata::cache::MetadataCache;
use crate::runtime::pool::in_parallel;
use crate::{Error, Result, Stats};

/// Some columns, and the form in which their values are compared.
struct Key {
    columns: Vec<LakeField>,
    converter: RowConverter,
}

/// Each deleted value with the sequence number of its last deletion, and the greatest of those.
#[derive(Default)]
struct Values {
    last: HashMap<Box<[u8]>, i64>,
    newest: i64,
}

#[derive(Default)]
pub struct EqualityDeletes {
    /// By the ids of their columns.
    keys: HashMap<Vec<i64>, Key>,
    /// Those without a partition apply to all files.
    values: BTreeMap<Option<Partition>, HashMap<Vec<i64>, Values>>,
}

impl Key {
    /// A column may have been dropped since.
    fn of(table: &Table, ids: &[i64]) -> Result<Self> {
        let mapping = table.name_mapping()?;
        let all = table.all_schemas().map(|own| schema::columns(own, &mapping)).collect::<Result<Vec<_>>>()?.concat();
        let column = |&id: &i64| match all.iter().find(|column| column.id.map(i64::from) == Some(id)) {
            Some(column) if column.children.is_empty() && column.unreadable.is_none() => Ok(column.clone()),
            _ => Err(Error::unsupported(format!(
                "an equality delete compares field {id}, and pagescan lacks such deletes for all but flat columns"
            ))),
        };
        let columns: Vec<LakeField> = ids.iter().map(column).collect::<Result<_>>()?;
        let converter =
            RowConverter::new(columns.iter().map(|own| SortField::new(own.field.data_type().clone())).collect())?;
        Ok(Self { columns, converter })
    }

    /// Visits a file's rows in order.
    fn each_row(
        &self,
        cache: &MetadataCache,
        table: &Table,
        file: &Entry,
        stats: &mut Stats,
        visit: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        read::columns(cache, &file.path, &self.columns, stats, &mut |found, rows| {
            let constant = |column: &LakeField| {
                let value = match file.identity_value(table, column) {
                    Some(value) => value?,
                    None if file.content == Content::Data => column.default.clone(),
                    None => return Err(unparsable("it lacks a column that it compares").in_column(column.field.name())),
                };
                repeated(value.as_ref(), column.field.data_type(), rows)
            };
            let arrays =
                found.into_iter().zip(&self.columns).map(|(own, column)| own.map_or_else(|| constant(column), Ok));
            self.converter
                .convert_columns(&arrays.collect::<Result<Vec<_>>>()?)?
                .iter()
                .for_each(|row| visit(row.data()));
            Ok(())
        })
    }
}

impl EqualityDeletes {
    pub fn read(cache: &MetadataCache, table: &Table, deletes: &[Entry], stats: &mut Stats) -> Result<Self> {
        let (mut all, mut files) = (Self::default(), Vec::new());
        for delete in deletes {
            let Content::Equality(ids) = &delete.content else { continue };
            if !all.keys.contains_key(ids) {
                all.keys.insert(ids.clone(), Key::of(table, ids)?);
            }
            files.push((delete, ids));
        }
        let read = |(delete, ids): (&Entry, &Vec<i64>), stats: &mut Stats| {
            let mut rows = Vec::<Box<[u8]>>::new();
            all.keys[ids].each_row(cache, table, delete, stats, &mut |row| rows.push(row.into())).map(|()| rows)
        };
        let (found, cost) = in_parallel(files.clone(), read)?;
        stats.add(&cost);
        for ((delete, ids), rows) in files.into_iter().zip(found) {
            let is_partitioned = table.spec(delete.partition.0)?.iter().any(|field| field.transform != "void");
            let scope = all.values.entry(is_partitioned.then(|| delete.partition.clone())).or_default();
            let values = scope.entry(ids.clone()).or_default();
            values.newest = values.newest.max(delete.sequence);
            for row in rows {
                let last = values.last.entry(row).or_default();
                *last = delete.sequence.max(*last);
            }
        }
        Ok(all)
    }

    /// Adds the rows of a data file that were deleted after it was written.
    pub fn apply(
        &self,
        cache: &MetadataCache,
        table: &Table,
        file: &Entry,
        deleted: &mut RoaringTreemap,
        stats: &mut Stats,
    ) -> Result<()> {
        let scopes = [None, Some(file.partition.clone())];
        let in_scope = scopes.iter().filter_map(|scope| self.values.get(scope)).flatten();
        for (ids, values) in in_scope.filter(|(_, values)| values.newest > file.sequence) {
            let mut position = 0;
            self.keys[ids].each_row(cache, table, file, stats, &mut |row| {
                if values.last.get(row).is_some_and(|&last| last > file.sequence) {
                    deleted.insert(position);
                }
                position += 1;
            })?;
        }
        Ok(())
    }
}
