//! Names of tables. A name that was never created may be a path.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider, Session, TableProvider, TableProviderFactory,
};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, TableType};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::BoxFuture;
use pagescan_cluster::registry::Definition;
use pagescan_cluster::user::User;
use pagescan_error::{Error, ErrorKind, choices};
use pagescan_protocol::lake::AsOf;

use super::parquet_table::ParquetTable;
use super::visible::Visible;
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

/// As one user sees it. A table that is not for them is as if it had never been created.
#[derive(Clone)]
pub struct Catalog {
    user: Arc<User>,
    snapshots: Arc<SnapshotCache>,
    /// Without etcd, tables are kept here.
    created: Arc<dyn SchemaProvider>,
    session: Arc<dyn Fn() -> Option<SessionState> + Send + Sync>,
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
        let session = Arc::new(move || Some(state.upgrade()?.read().clone()));
        let tables = Self {
            user: User::admin(""),
            snapshots,
            created: Arc::new(MemorySchemaProvider::new()),
            session,
            plan_view,
        };
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema(&names.default_schema, Arc::new(tables))?;
        context.register_catalog(names.default_catalog, Arc::new(catalog));
        Ok(())
    }

    pub fn cluster(&self) -> &Cluster {
        &self.snapshots.cluster
    }

    fn definition(&self, name: &str) -> Result<Option<Definition>> {
        let stored = match self.cluster().registry().map(|registry| registry.read(|state| state.table(name))) {
            None => self.restored(name),
            Some(Err(_)) if !self.user.is_admin => return Ok(statement::withhold()),
            Some(stored) => stored.map_err(to_engine)?,
        };
        Ok(match &stored {
            Some(Definition::Parquet { location } | Definition::TypedParquet { location, .. })
                if !self.user.may_read(location) =>
            {
                statement::withhold()
            }
            _ => stored,
        })
    }

    /// `None` if there is none for the user. Only planning a stored view shows whether all that it names is for them.
    async fn open_stored(
        &self,
        name: &str,
        as_of: AsOf,
    ) -> Result<Option<pagescan_error::Result<Arc<dyn TableProvider>>>> {
        let Some(definition) = self.definition(name)? else { return Ok(None) };
        let is_view = matches!(definition, Definition::View { .. });
        let opening = || {
            let definition = definition.clone();
            async move {
                let so_far = || statement::with(|statement| (statement.withheld, statement.misses.len()));
                let ((withheld, misses), opened) = (so_far(), self.open(name, definition, as_of).await);
                if is_view && opened.is_err() && so_far().0 > withheld {
                    statement::with(|statement| statement.misses.truncate(misses));
                    return Ok(None);
                }
                opened.map(Some)
            }
            .boxed()
        };
        Ok(statement::within(self.cluster(), &self.user, opening).await.transpose())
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
        Box::pin(async move {
            match definition {
                Definition::Parquet { location } => Ok(Arc::new(
                    ParquetTable::declared(self.snapshots.clone(), &location, as_of, Declared::default()).await?,
                ) as _),
                Definition::TypedParquet { location, columns, whole } => {
                    let declared = Declared::from_stored(&columns, whole)?;
                    Ok(Arc::new(ParquetTable::declared(self.snapshots.clone(), &location, as_of, declared).await?) as _)
                }
                Definition::View { sql, quoted_paths } => {
                    let mut state = (self.session)().ok_or_else(|| Error::internal("the session has ended"))?;
                    state.register_catalog_list(catalogs_of(state.catalog_list().clone(), &self.user));
                    let view = (self.plan_view)(&state, name, &sql, !quoted_paths).await?;
                    if as_of == AsOf::Now { Ok(view) } else { Err(no_versions(name)) }
                }
            }
        })
    }

    async fn open_path(&self, name: &str, as_of: AsOf) -> pagescan_error::Result<ParquetTable> {
        let missing = |what: String| {
            statement::withhold::<()>();
            let mut tables = self.table_names();
            let is_view = |name: &str| matches!(self.definition(name), Ok(Some(Definition::View { .. })));
            tables.retain(|name| self.user.is_admin || !is_view(name));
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
        if let Some(opened) = self.open_stored(name, as_of).await.map_err(from_engine)? {
            return opened;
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
    /// Among them are the stored views that are not for the user, for which the other calls find nothing.
    fn table_names(&self) -> Vec<String> {
        let mut stored = match self.cluster().registry() {
            Some(registry) => registry.read(|state| state.table_names()),
            None => self.cluster().settings.tables_file.iter().flat_map(|file| file.restored_names()).collect(),
        };
        let is_given = |name: &str| self.user.is_admin || self.definition(name).is_ok_and(|found| found.is_some());
        stored.retain(|name| is_given(name) && !self.created.table_exist(name));
        [stored, self.created.table_names()].concat()
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        match self.definition(name)? {
            Some(Definition::Parquet { .. } | Definition::TypedParquet { .. }) => Ok(Some(TableType::Base)),
            Some(Definition::View { .. }) if self.user.is_admin => Ok(Some(TableType::View)),
            Some(Definition::View { .. }) => Ok(self.open_stored(name, AsOf::Now).await?.map(|_| TableType::View)),
            None => self.created.table_type(name).await,
        }
    }

    /// The table with its files' columns as they are now.
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if statement::with(|statement| statement.expanding.iter().any(|view| view == name)) {
            return Ok(statement::withhold());
        }
        if let Some((table, as_of)) = statement::with(|statement| statement.versions.get(name).cloned()) {
            return self.open_version(&table, as_of).await.map(Some).map_err(to_engine);
        }
        if let Some(opened) = self.open_stored(name, AsOf::Now).await? {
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

/// The catalogs as a user sees them, without the schemas that hold nothing for them.
pub fn catalogs_of(all: Arc<dyn CatalogProviderList>, user: &Arc<User>) -> Arc<dyn CatalogProviderList> {
    if user.is_admin {
        return all;
    }
    let restricted = |schema: Arc<dyn SchemaProvider>| -> Option<Arc<dyn SchemaProvider>> {
        let visible = |all| Arc::new(Visible { all, user: user.clone() });
        match schema.downcast_ref::<Catalog>() {
            Some(own) => {
                Some(Arc::new(Catalog { user: user.clone(), created: visible(own.created.clone()), ..own.clone() }))
            }
            None => Some(visible(schema) as Arc<dyn SchemaProvider>).filter(|seen| !seen.table_names().is_empty()),
        }
    };
    let seen = MemoryCatalogProviderList::new();
    for (name, catalog) in all.catalog_names().into_iter().filter_map(|name| Some((name.clone(), all.catalog(&name)?)))
    {
        let schemas = MemoryCatalogProvider::new();
        for schema in catalog.schema_names() {
            catalog.schema(&schema).and_then(restricted).map(|tables| schemas.register_schema(&schema, tables));
        }
        if !schemas.schema_names().is_empty() {
            seen.register_catalog(name, Arc::new(schemas));
        }
    }
    Arc::new(seen)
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
