//! A table's files at one moment, and the schema that they add up to.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use pagescan_shared::Result;
use pagescan_shared::footer::Footer;
use pagescan_shared::value::Value;

use super::{partitions, schema};
use crate::cluster::ListedFile;

#[derive(Debug)]
pub struct TableFile {
    pub listed: ListedFile,
    pub footer: Arc<Footer>,
    partition: Vec<(String, Value)>,
}

impl TableFile {
    /// The value that the file's folders give a column. `None` is null.
    pub fn partition_value(&self, column: &str) -> Option<&Value> {
        self.partition.iter().find(|(key, _)| key == column).map(|(_, value)| value)
    }
}

#[derive(Debug)]
pub struct Snapshot {
    pub schema: SchemaRef,
    pub files: Vec<TableFile>,
}

impl Snapshot {
    /// `prefix` is how much of each path the table's location spelt out.
    pub fn new(prefix: usize, files: impl Iterator<Item = (ListedFile, Arc<Footer>)>) -> Result<Self> {
        let mut files: Vec<_> =
            files.map(|(listed, footer)| TableFile { listed, footer, partition: Vec::new() }).collect();
        let mut fields = schema::merge(&files)?;
        let folders: Vec<_> = files
            .iter()
            .map(|file| partitions::parse(file.listed.version.path.get(prefix..).unwrap_or_default()))
            .collect();
        for column in partitions::columns(&files, &folders, &mut fields)? {
            for (file, value) in files.iter_mut().zip(column.values) {
                file.partition.extend(value.map(|value| (column.name.clone(), value)));
            }
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), files })
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().flat_map(|file| file.footer.row_groups().map(|group| file.footer.rows(group))).sum()
    }
}
