//! What each worker is to index, as a table whose scan does it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use pagescan_error::{Error, Result, choices};
use pagescan_format::types::{Class, plain_type, table_type};
use pagescan_protocol::indexing::FileToIndex;
use pagescan_protocol::work::FileVersion;

use super::exec::{self, IndexExec};
use crate::table::{Snapshot, dotted_path};

#[derive(Debug)]
pub struct IndexTable {
    location: String,
    snapshot: Arc<Snapshot>,
    lookups: Vec<Vec<String>>,
}

impl IndexTable {
    pub fn new(location: &str, snapshot: Arc<Snapshot>, lookups: &[String]) -> Result<Self> {
        let fields = snapshot.schema.fields();
        let path = |name: &String| match dotted_path(fields, name).map(|(path, field)| (path, field.data_type())) {
            None => {
                let names = choices(fields.iter().map(|field| field.name()));
                Err(Error::invalid(format!("no column {name} to look up; the columns are {names}")))
            }
            Some((path, _)) if snapshot.is_partition(&path[0]) => {
                Err(Error::invalid("it comes from the folders' names, which need no index").in_column(name))
            }
            Some((_, data_type)) if Class::of(&table_type(data_type)).is_none() => {
                let message = format!("values of type {} cannot be looked up", plain_type(data_type));
                Err(Error::unsupported(message).in_column(name))
            }
            Some((path, _)) => snapshot.check_usable(std::slice::from_ref(&path)).map(|()| path),
        };
        Ok(Self { location: location.to_owned(), lookups: lookups.iter().map(path).collect::<Result<_>>()?, snapshot })
    }

    /// For each worker. They start at different files, so that those with a disk in common share the work.
    fn shares(&self) -> Vec<Vec<FileToIndex>> {
        let mut shares = vec![Vec::new(); self.snapshot.workers.len()];
        for file in &self.snapshot.files {
            let lookups = Vec::from_iter(self.lookups.iter().filter_map(|path| file.find(path)?.flat_leaf()));
            for replica in file.listed.replicas.iter() {
                let file = FileVersion { stamp: replica.stamp, ..file.listed.version.clone() };
                shares[replica.worker].push(FileToIndex { file, lookups: lookups.clone() });
            }
        }
        let workers = shares.len();
        for (at, share) in shares.iter_mut().enumerate() {
            let start = share.len() * at / workers;
            share.rotate_left(start);
        }
        shares
    }
}

#[async_trait]
impl TableProvider for IndexTable {
    fn schema(&self) -> SchemaRef {
        exec::schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// The statement's plan is this scan alone, so nothing narrows it.
    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let shares = self.snapshot.workers.iter().cloned().zip(self.shares()).collect();
        Ok(Arc::new(IndexExec::new(self.location.clone(), shares)))
    }
}
