//! Names of tables. A name that was never created may be a path.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, Session, TableProvider,
    TableProviderFactory,
};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, TableType};
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use pagescan_cluster::registry::Definition;
use pagescan_error::{Error, ErrorKind, choices};
use pagescan_protocol::lake::AsOf;

use super::parquet_table::ParquetTable;
use super::{paths, statement};
use crate::cluster::Cluster;
use crate::runtime::errors::{from_engine, to_engine};
use crate::table::{Declared, SnapshotCache};

/// From a stored view's name, its SQL, and whether any name in that may be a path, to the view as a table.
pub type PlanView = for<'a> fn(
    &'a SessionState,
    &'a str,
    &'a str,
    bool,
) -> BoxFuture<'a, pagescan_error::Result<Arc<dyn TableProvider>>>;

pub struct Catalog {
    snapshots: Arc<SnapshotCache>,
    /// Without etcd, tables are kept here.
    created: MemorySchemaProvider,
    session: Box<dyn Fn() -> Option<SessionState> + Send + Sync>,
    plan_view: PlanView,
}

impl std::fmt::Debug for Catalog {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Catalog").finish_non_exhaustive()
    }
}

impl Catalog {
    /// Makes one the default schema of `context`.
    pub fn register(context: &SessionContext, snapshots: Arc<SnapshotCache>, plan_view: PlanView) -> Result<()> {
        let (names, state) = (context.copied_config().options().catalog.clone(), context.state_weak_ref());
        let session = Box::new(move || Some(state.upgrade()?.read().clone()));
        let tables = Self { snapshots, created: MemorySchemaProvider::new(), session, plan_view };
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema(&names.default_schema, Arc::new(tables))?;
        context.register_catalog(names.default_catalog, Arc::new(catalog));
        Ok(())
    }

    pub fn cluster(&self) -> &Cluster {
        &self.snapshots.cluster
    }

    fn definition(&self, name: &str) -> Result<Option<Definition>> {
        let Some(registry) = self.cluster().registry() else { return Ok(self.restored(name)) };
        registry.read(|state| state.table(name)).map_err(to_engine)
    }

    /// From before a restart, unless the statement is defining that name.
    fn restored(&self, name: &str) -> Option<Definition> {
        let found = self.cluster().settings.tables_file.as_ref()?.restored(name);
        found.filter(|_| !statement::with(|statement| statement.expanding.iter().any(|own| own == name)))
    }

    fn open<'a>(
        &'a self,
        name: &'a str,
        definition: Definition,
        as_of: AsOf,
    ) -> BoxFuture<'a, pagescan_error::Result<Arc<dyn TableProvider>>> {
        Box::pin(statement::within(async move {
            match definition {
                Definition::Parquet { location } => Ok(Arc::new(
                    ParquetTable::declared(self.snapshots.clone(), &location, as_of, Declared::default()).await?,
                ) as _),
                Definition::TypedParquet { location, columns, whole } => {
                    let declared = Declared::from_stored(&columns, whole)?;
                    Ok(Arc::new(ParquetTable::declared(self.snapshots.clone(), &location, as_of, declared).await?) as _)
                }
                Definition::View { .. } if as_of != AsOf::Now => Err(no_versions(name)),
                Definition::View { sql, quoted_paths } => {
                    let state = (self.session)().ok_or_else(|| Error::internal("the session has ended"))?;
                    (self.plan_view)(&state, name, &sql, !quoted_paths).await
                }
            }
        }))
    }

    async fn open_path(&self, name: &str, as_of: AsOf) -> pagescan_error::Result<ParquetTable> {
        let missing = |what: String| {
            let mut tables = self.table_names();
            tables.sort();
            Error::new(ErrorKind::NotFound, format!("{what}; the tables are: {}", choices(tables)))
        };
        if !(self.cluster().settings.bare_paths && self.cluster().registry().is_none() || paths::is_path(name)) {
            return Err(missing(format!("no table {name}, and a path goes in single quotes, as '{name}/' would")));
        }
        let opened = ParquetTable::declared(self.snapshots.clone(), name, as_of, Declared::default()).await;
        opened.map_err(|error| match error.kind() {
            ErrorKind::NotFound if !paths::looks_like_a_path(name) => {
                missing(format!("no table, file or folder {name}"))
            }
            _ => error,
        })
    }

    async fn open_version(&self, name: &str, as_of: AsOf) -> pagescan_error::Result<Arc<dyn TableProvider>> {
        if let Some(definition) = self.definition(name).map_err(from_engine)? {
            return self.open(name, definition, as_of).await;
        }
        Ok(Arc::new(match self.created.table(name).await.map_err(from_engine)? {
            Some(table) => table.downcast_ref::<ParquetTable>().ok_or_else(|| no_versions(name))?.reopen(as_of).await?,
            None => self.open_path(name, as_of).await?,
        }))
    }
}

fn no_versions(name: &str) -> Error {
    Error::invalid(format!("{name} is no Delta Lake or Iceberg table, so it has no versions; leave out AS OF"))
}

#[async_trait]
impl SchemaProvider for Catalog {
    fn table_names(&self) -> Vec<String> {
        if let Some(registry) = self.cluster().registry() {
            return registry.read(|state| state.table_names());
        }
        let restored = self.cluster().settings.tables_file.iter().flat_map(|file| file.restored_names());
        restored.filter(|name| !self.created.table_exist(name)).chain(self.created.table_names()).collect()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        match self.definition(name)? {
            Some(Definition::Parquet { .. } | Definition::TypedParquet { .. }) => Ok(Some(TableType::Base)),
            Some(Definition::View { .. }) => Ok(Some(TableType::View)),
            None => self.created.table_type(name).await,
        }
    }

    /// The table with its files' columns as they are now.
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if statement::with(|statement| statement.expanding.iter().any(|view| view == name)) {
            return Ok(None);
        }
        if let Some((table, as_of)) = statement::with(|statement| statement.versions.get(name).cloned()) {
            return self.open_version(&table, as_of).await.map(Some).map_err(to_engine);
        }
        if let Some(definition) = self.definition(name)? {
            let opened = self.open(name, definition, AsOf::Now).await;
            return Ok(opened
                .map_err(|error| statement::with(|statement| statement.misses.push((name.to_owned(), error))))
                .ok());
        }
        let created = self.created.table(name).await?;
        let opened = match created.as_ref().map(|table| table.downcast_ref::<ParquetTable>()) {
            _ if !statement::with(|statement| statement.resolving) => return Ok(created),
            Some(None) => return Ok(created),
            Some(Some(table)) => table.reopen(AsOf::Now).await,
            None => self.open_path(name, AsOf::Now).await,
        };
        match opened {
            Ok(table) => Ok(Some(Arc::new(table))),
            // A table whose files are gone can still be dropped. A scan of it meets this error again.
            Err(error) => {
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
        self.created.table_exist(name) || self.definition(name).is_ok_and(|stored| stored.is_some())
    }
}

/// A table of any schema, with its columns as they are now, or why there is none.
pub fn open<'a>(
    schema: &'a dyn SchemaProvider,
    name: &'a str,
) -> BoxFuture<'a, pagescan_error::Result<Arc<dyn TableProvider>>> {
    Box::pin(async move {
        statement::with(|statement| statement.resolving = true);
        let table = schema.table(name).await;
        let cause = statement::with(|statement| {
            statement.resolving = false;
            std::mem::take(&mut statement.misses).into_iter().rfind(|(missed, _)| missed == name)
        });
        match cause {
            Some((_, cause)) => Err(cause),
            None => {
                table.map_err(from_engine)?.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no table {name}")))
            }
        }
    })
}

/// Serves `CREATE EXTERNAL TABLE ... STORED AS PARQUET`.
#[derive(Debug)]
pub struct ParquetFactory(pub Arc<SnapshotCache>);

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(&self, _: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(ParquetTable::create(self.0.clone(), command).await.map_err(to_engine)?))
    }
}
