//! One file of a table: its replicas, its footer, and the values that its folders give.

use std::sync::Arc;

use pagescan_format::footer::{Footer, Found};
use pagescan_format::value::Value;
use pagescan_protocol::names::Spellings;

use crate::cluster::ListedFile;

#[derive(Debug)]
pub struct TableFile {
    pub listed: ListedFile,
    pub footer: Arc<Footer>,
    /// How many row groups the table's earlier files have.
    pub first_ordinal: u64,
    pub(super) partition: Vec<(String, Value)>,
    pub spellings: Spellings,
}

impl TableFile {
    pub fn path(&self) -> &str {
        &self.listed.version.path
    }

    /// The value that the file's folders give a column. `None` is null.
    pub fn partition_value(&self, column: &str) -> Option<&Value> {
        self.partition.iter().find(|(key, _)| key == column).map(|(_, value)| value)
    }

    /// What the file has at a path of the table's.
    pub fn find(&self, path: &[String]) -> Option<Found<'_>> {
        self.footer.find(&self.spellings.of(path))
    }
}
