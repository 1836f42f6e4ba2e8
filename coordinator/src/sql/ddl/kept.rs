//! Carries what `serve` creates and drops over to its [`TablesFile`].
//!
//! A name from before the restart yields to the first `CREATE` of it, so a script that sets a server up can run after
//! every start.

use std::sync::Arc;

use datafusion::catalog::SchemaProvider;
use datafusion::common::{SchemaReference, TableReference};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use futures::future::BoxFuture;
use pagescan_cluster::registry::Definition;
use pagescan_cluster::tables_file::TablesFile;
use pagescan_error::{Error, ErrorKind, Result};

use super::stored::plan_view;
use crate::catalog::{Catalog, ParquetTable, statement};
use crate::runtime::errors::from_engine;

enum Verb {
    Create { may_exist: bool },
    Drop { view: bool, may_lack: bool },
}

fn target(ddl: &DdlStatement) -> Option<(&TableReference, Verb)> {
    Some(match ddl {
        DdlStatement::CreateExternalTable(new) => (&new.name, Verb::Create { may_exist: new.if_not_exists }),
        DdlStatement::CreateMemoryTable(new) => (&new.name, Verb::Create { may_exist: new.if_not_exists }),
        DdlStatement::CreateView(new) => (&new.name, Verb::Create { may_exist: false }),
        DdlStatement::DropTable(old) => (&old.name, Verb::Drop { view: false, may_lack: old.if_exists }),
        DdlStatement::DropView(old) => (&old.name, Verb::Drop { view: true, may_lack: old.if_exists }),
        _ => return None,
    })
}

/// Only the server's own schema is kept.
fn file_of(schema: &dyn SchemaProvider) -> Option<Arc<TablesFile>> {
    schema.downcast_ref::<Catalog>()?.cluster().settings.tables_file.clone()
}

async fn write(file: &Arc<TablesFile>, name: &str, definition: Option<Definition>) -> Result<()> {
    let (file, name) = (file.clone(), name.to_owned());
    tokio::task::spawn_blocking(move || file.write(&name, definition)).await?
}

async fn drop_schema(state: &SessionState, name: &SchemaReference, in_memory: BoxFuture<'_, Result<()>>) -> Result<()> {
    let schema = state.schema_for_ref(match name {
        SchemaReference::Bare { schema } => TableReference::partial(schema.clone(), ""),
        SchemaReference::Full { catalog, schema } => TableReference::full(catalog.clone(), schema.clone(), ""),
    });
    in_memory.await?;
    let Some((file, schema)) = schema.ok().and_then(|schema| Some((file_of(&*schema)?, schema))) else { return Ok(()) };
    let _turn = file.turn.lock().await;
    for name in schema.table_names() {
        write(&file, &name, None).await?;
    }
    Ok(())
}

/// `in_memory` carries the statement out.
pub fn execute<'a>(
    state: &'a SessionState,
    plan: &'a LogicalPlan,
    sql: &'a str,
    in_memory: BoxFuture<'a, Result<()>>,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let LogicalPlan::Ddl(ddl) = plan else { return in_memory.await };
        if let DdlStatement::DropCatalogSchema(dropped) = ddl {
            return drop_schema(state, &dropped.name, in_memory).await;
        }
        let found = target(ddl).and_then(|(name, verb)| {
            let schema = state.schema_for_ref(name.clone()).ok()?;
            Some((name.table(), verb, file_of(&*schema)?, schema))
        });
        let Some((name, verb, file, schema)) = found else { return in_memory.await };
        match (file.restored(name), verb) {
            (Some(_), Verb::Create { may_exist: true }) => return Ok(()),
            (Some(_), Verb::Create { .. }) => {
                statement::with(|statement| statement.expanding.push(name.to_owned()));
                let created = in_memory.await;
                statement::with(|statement| statement.expanding.pop());
                created?;
            }
            (Some(old), Verb::Drop { view, .. }) if matches!(old, Definition::View { .. }) == view => {}
            (Some(_), Verb::Drop { may_lack: true, .. }) => return Ok(()),
            (Some(_), Verb::Drop { view, .. }) => {
                let kind = if view { "view" } else { "table" };
                return Err(Error::new(ErrorKind::NotFound, format!("there is no {kind} {name}")));
            }
            // The file may have another server's table of this name.
            (None, Verb::Drop { .. }) if !schema.table_exist(name) => return in_memory.await,
            (None, _) => in_memory.await?,
        }

        let _turn = file.turn.lock().await;
        file.supersede(name);
        let table = schema.table(name).await.map_err(from_engine)?;
        let definition = match table.as_deref().map(|table| (table, table.downcast_ref::<ViewTable>(), ddl)) {
            Some((_, Some(view), DdlStatement::CreateView(new))) if view.definition() == new.definition.as_ref() => {
                // Under another default schema, its text would name other tables after a restart.
                let is_at_home =
                    state.schema_for_ref(TableReference::bare(name)).is_ok_and(|own| file_of(&*own).is_some());
                // Nor can it be planned again if it reads the view that it replaces, or came by `EXECUTE`.
                let can_be_kept = is_at_home && plan_view(state, name, sql, false).await.is_ok();
                if !can_be_kept {
                    tracing::warn!(
                        "the view {name} will not outlast this server, since its text alone does not define it"
                    );
                }
                can_be_kept.then(|| Definition::View { sql: sql.to_owned(), quoted_paths: true })
            }
            // The statement that created it writes it.
            Some((_, Some(_), _)) => return Ok(()),
            Some((table, None, _)) => table.downcast_ref::<ParquetTable>().map(ParquetTable::definition).transpose()?,
            None => None,
        };
        write(&file, name, definition).await.map_err(|error| error.noting("the change holds until the server stops"))
    })
}
