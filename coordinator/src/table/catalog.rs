//! Names of tables. A name that was never created is taken as a path.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::CreateExternalTable;
use pagescan_shared::error::choices;
use pagescan_shared::{Error, ErrorKind};

use super::ParquetTable;
use crate::cluster::Cluster;
use crate::errors::to_engine;
use crate::statement;

#[derive(Debug)]
pub struct Catalog {
    cluster: Arc<Cluster>,
    created: MemorySchemaProvider,
}

impl Catalog {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, created: MemorySchemaProvider::new() }
    }

    fn explain_miss(&self, name: &str, error: Error) -> Error {
        if error.kind() != ErrorKind::NotFound || name.contains(['/', '.', '*']) {
            return error;
        }
        let mut tables = self.table_names();
        tables.sort();
        Error::new(ErrorKind::NotFound, format!("no table, file or folder {name}; the tables are: {}", choices(tables)))
    }
}

#[async_trait]
impl SchemaProvider for Catalog {
    fn table_names(&self) -> Vec<String> {
        self.created.table_names()
    }

    /// The table with its files' columns as they are now.
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let created = self.created.table(name).await?;
        let location = match created.as_ref().map(|table| table.downcast_ref::<ParquetTable>()) {
            _ if !statement::with(|statement| statement.resolving) => return Ok(created),
            Some(None) => return Ok(created),
            Some(Some(table)) => table.location(),
            None => name,
        };
        match ParquetTable::open(self.cluster.clone(), location).await {
            Ok(table) => Ok(Some(Arc::new(table))),
            // A table whose files are gone can still be dropped. A scan of it meets this error again.
            Err(error) => {
                let error = if created.is_some() { error } else { self.explain_miss(name, error) };
                statement::with(|statement| statement.misses.push((name.to_owned(), error)));
                Ok(created)
            }
        }
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.created.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.created.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.created.table_exist(name)
    }
}

/// Serves `CREATE EXTERNAL TABLE ... STORED AS PARQUET`.
#[derive(Debug)]
pub struct ParquetFactory(pub Arc<Cluster>);

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(&self, _: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let [location] = command.locations.as_slice() else {
            return plan_err!("a table has one location; a glob such as '{{a,b}}/' covers several folders");
        };
        let bare = command.schema.fields().is_empty()
            && command.table_partition_cols.is_empty()
            && command.order_exprs.is_empty()
            && command.options.is_empty();
        if !bare {
            return plan_err!(
                "columns and partitions come from the files; leave out the column list, PARTITIONED BY, WITH ORDER and OPTIONS"
            );
        }
        Ok(Arc::new(ParquetTable::open(self.0.clone(), location).await.map_err(to_engine)?))
    }
}
