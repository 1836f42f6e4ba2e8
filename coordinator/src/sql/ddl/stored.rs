//! Tables and views whose definitions are in etcd.

use std::mem::replace;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use futures::future::BoxFuture;
use pagescan_cluster::registry::{Definition, Registry};
use pagescan_error::{Error, ErrorKind, Result};

use crate::catalog::{ParquetTable, statement};
use crate::datafusion::limits::threads;
use crate::runtime::errors::from_engine;
use crate::sql::plan::plan;
use crate::table::SnapshotCache;

/// Plans a view over its tables as they are now. Meanwhile its own name stands for nothing.
pub fn plan_view<'a>(
    state: &'a SessionState,
    name: &'a str,
    sql: &'a str,
    bare_paths: bool,
) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
    Box::pin(async move {
        let outer = statement::with(|statement| {
            statement.expanding.push(name.to_owned());
            (replace(&mut statement.resolving, true), replace(&mut statement.bare_paths, bare_paths))
        });
        let plan = threads::with_stack_for(sql, plan(state, sql)).await;
        statement::with(|statement| {
            statement.expanding.pop();
            (statement.resolving, statement.bare_paths) = outer;
        });
        match plan.map_err(|error| statement::explain(error).noting(format!("the view {name} needs it")))? {
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => {
                let plan = TypeCoercion::new().analyze(Arc::unwrap_or_clone(view.input), state.config_options());
                let text = statement::user().is_admin.then(|| sql.to_owned());
                Ok(Arc::new(ViewTable::new(plan.map_err(from_engine)?, text)) as _)
            }
            _ => Err(Error::unsupported(format!("the definition of the view {name} is not a CREATE VIEW statement"))),
        }
    })
}

fn own_name<'a>(state: &SessionState, name: &'a TableReference) -> Result<&'a str> {
    let names = &state.config_options().catalog;
    match name.resolved_eq(&TableReference::full(&*names.default_catalog, &*names.default_schema, name.table())) {
        true => Ok(name.table()),
        false => Err(Error::unsupported(format!("{name}: a cluster has the one schema {}", names.default_schema))),
    }
}

async fn create(registry: &Registry, name: &str, new: Definition, replace: bool, may_exist: bool) -> Result<()> {
    let decide = |old| match old {
        Some(old) if may_exist => Ok(Some(old)),
        Some(_) if !replace => Err(Error::invalid(format!("{name} exists already; drop it, or use OR REPLACE"))),
        _ => Ok(Some(new.clone())),
    };
    registry.define(name, decide).await
}

async fn drop_one(registry: &Registry, name: &str, view: bool, may_lack: bool) -> Result<()> {
    let decide = |old| match old {
        Some(old) if matches!(old, Definition::View { .. }) == view => Ok(None),
        old if may_lack => Ok(old),
        _ => {
            Err(Error::new(ErrorKind::NotFound, format!("there is no {} {name}", if view { "view" } else { "table" })))
        }
    };
    registry.define(name, decide).await
}

/// Anything that would live in one coordinator's memory is refused.
pub async fn execute(
    snapshots: &Arc<SnapshotCache>,
    registry: &Registry,
    state: &SessionState,
    ddl: DdlStatement,
    sql: &str,
) -> Result<()> {
    match ddl {
        DdlStatement::CreateExternalTable(table) if !table.temporary => {
            let name = own_name(state, &table.name)?;
            if table.if_not_exists && registry.read(|stored| stored.table(name))?.is_some() {
                return Ok(());
            }
            let opened = ParquetTable::create(snapshots.clone(), &table).await?;
            create(registry, name, opened.definition()?, table.or_replace, table.if_not_exists).await?;
            snapshots.cluster.record(opened.location()).await?;
            registry.save_lists().await
        }
        DdlStatement::CreateView(view) if !view.temporary => {
            let name = own_name(state, &view.name)?;
            plan_view(state, name, sql, false).await?;
            create(registry, name, Definition::View { sql: sql.to_owned(), quoted_paths: true }, view.or_replace, false)
                .await
        }
        DdlStatement::DropTable(table) => {
            drop_one(registry, own_name(state, &table.name)?, false, table.if_exists).await
        }
        DdlStatement::DropView(view) => drop_one(registry, own_name(state, &view.name)?, true, view.if_exists).await,
        _ => Err(Error::unsupported("a cluster keeps only external tables and views, none of them temporary")),
    }
}
