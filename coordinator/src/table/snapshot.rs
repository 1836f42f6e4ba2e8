//! A table's files at one moment, and the schema that they add up to.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use pagescan_shared::Result;
use pagescan_shared::footer::Footer;
use pagescan_shared::prune::Zone;
use pagescan_shared::value::Value;
use parking_lot::Mutex;

use super::{partitions, schema};
use crate::cluster::{Holders, ListedFile};

const BLOCK_ROW_GROUPS: u32 = 64;

#[derive(Debug)]
pub struct TableFile {
    pub listed: ListedFile,
    pub footer: Arc<Footer>,
    /// How many row groups the table's earlier files have.
    pub first_ordinal: u64,
    partition: Vec<(String, Value)>,
}

impl TableFile {
    /// The value that the file's folders give a column. `None` is null.
    pub fn partition_value(&self, column: &str) -> Option<&Value> {
        self.partition.iter().find(|(key, _)| key == column).map(|(_, value)| value)
    }
}

/// Neighbouring row groups of one file.
#[derive(Debug)]
pub struct Block {
    pub file: usize,
    pub row_groups: Range<u32>,
}

#[derive(Debug)]
pub struct Snapshot {
    /// Replicas name their holders by position in this.
    pub holders: Holders,
    pub schema: SchemaRef,
    /// Sorted by path.
    pub files: Vec<TableFile>,
    pub blocks: Vec<Block>,
    pub rows: u64,
    pub row_groups: u64,
    pub bytes: u64,
    /// The columns from here on come from folders alone.
    first_partition: usize,
    block_zones: Mutex<HashMap<Vec<String>, Arc<[Zone]>>>,
}

impl Snapshot {
    /// `prefix` is how much of each path the table's location spelt out.
    pub fn new(
        holders: Holders,
        prefix: usize,
        files: impl Iterator<Item = (ListedFile, Arc<Footer>)>,
    ) -> Result<Self> {
        let mut files: Vec<_> = files
            .map(|(listed, footer)| TableFile { listed, footer, first_ordinal: 0, partition: Vec::new() })
            .collect();
        let mut fields = schema::merge(&files)?;
        let first_partition = fields.len();
        let folders: Vec<_> = files
            .iter()
            .map(|file| partitions::parse(file.listed.version.path.get(prefix..).unwrap_or_default()))
            .collect();
        for column in partitions::columns(&files, &folders, &mut fields)? {
            for (file, value) in files.iter_mut().zip(column.values) {
                file.partition.extend(value.map(|value| (column.name.clone(), value)));
            }
        }
        let (mut blocks, mut rows, mut row_groups, mut bytes) = (Vec::new(), 0, 0, 0);
        for (file, TableFile { footer, listed, first_ordinal, .. }) in files.iter_mut().enumerate() {
            *first_ordinal = row_groups;
            let count = footer.metadata.num_row_groups() as u32;
            let block = |start: u32| Block { file, row_groups: start..count.min(start + BLOCK_ROW_GROUPS) };
            blocks.extend((0..count).step_by(BLOCK_ROW_GROUPS as usize).map(block));
            rows = footer.row_groups().map(|id| footer.rows(id)).fold(rows, u64::saturating_add);
            row_groups += u64::from(count);
            bytes += listed.version.size;
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            holders,
            schema,
            files,
            blocks,
            rows,
            row_groups,
            bytes,
            first_partition,
            block_zones: Mutex::default(),
        })
    }

    pub fn is_partition(&self, column: &str) -> bool {
        self.schema.fields()[self.first_partition..].iter().any(|field| field.name() == column)
    }

    /// A column's zone in each block, worked out when a filter first needs it.
    pub fn block_zones(&self, path: &[String], compute: impl FnOnce() -> Arc<[Zone]>) -> Arc<[Zone]> {
        if let Some(zones) = self.block_zones.lock().get(path) {
            return zones.clone();
        }
        let zones = compute();
        self.block_zones.lock().insert(path.to_vec(), zones.clone());
        zones
    }

    /// With room for the zones of every column.
    pub fn memory_bytes(&self) -> usize {
        let footers: usize = self.files.iter().map(|file| file.footer.metadata.memory_size()).sum();
        footers
            + size_of_val(self.files.as_slice())
            + self.blocks.len() * self.schema.fields().len() * size_of::<Zone>()
    }
}
