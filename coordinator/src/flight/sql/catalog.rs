//! The commands that describe the server, its catalogs and its tables.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::{Command, CommandGetTables};
use datafusion::catalog::{CatalogProviderList, SchemaProvider};
use datafusion::logical_expr::TableType;
use futures::future::BoxFuture;
use pagescan_error::{Error, ErrorKind, Result};

use super::messages::unsupported;
use super::{info, types};
use crate::catalog;
use crate::cluster::restarts;
use crate::query::Coordinator;
use crate::runtime::errors::from_engine;

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub fn schema(command: Command) -> Result<SchemaRef> {
    Ok(match command {
        Command::CommandGetCatalogs(command) => command.into_builder().schema(),
        Command::CommandGetDbSchemas(command) => command.into_builder().schema(),
        Command::CommandGetTables(command) => command.into_builder().schema(),
        other => fixed(other)?.schema(),
    })
}

pub fn answer(coordinator: &Coordinator, command: Command) -> BoxFuture<'_, Result<RecordBatch>> {
    Box::pin(async move {
        let catalogs = coordinator.planner.catalogs(coordinator.user());
        match command {
            Command::CommandGetCatalogs(command) => {
                let mut builder = command.into_builder();
                catalogs.catalog_names().into_iter().for_each(|name| builder.append(name));
                builder.build().map_err(Error::internal)
            }
            Command::CommandGetDbSchemas(command) => {
                let mut builder = command.into_builder();
                schemas(&*catalogs).into_iter().for_each(|(catalog, schema, _)| builder.append(catalog, schema));
                builder.build().map_err(Error::invalid)
            }
            Command::CommandGetTables(command) => {
                let list = |needs_workers| {
                    let tables = tables(catalogs.clone(), command.clone(), needs_workers);
                    coordinator.planner.inspect(coordinator.user().clone(), Box::pin(tables))
                };
                match restarts::outlasting(&coordinator.planner.cluster, || list(true)).await {
                    Err(error) if error.kind() == ErrorKind::WorkerLost => list(false).await,
                    listed => listed,
                }
            }
            other => fixed(other),
        }
    })
}

/// The answers that depend on no table. Parquet has no keys.
fn fixed(command: Command) -> Result<RecordBatch> {
    let no_rows = |fields: Vec<Field>| Ok(RecordBatch::new_empty(Arc::new(Schema::new(fields))));
    let text = |name: &str, nullable| Field::new(name, DataType::Utf8, nullable);
    let column = |side: &str| {
        let names = [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)];
        names.map(|(name, nullable)| text(&format!("{side}{name}"), nullable)).to_vec()
    };
    let sequence = Field::new("key_sequence", DataType::Int32, false);
    match command {
        Command::CommandGetSqlInfo(command) => command.into_builder(&info::SQL_INFO).build(),
        Command::CommandGetXdbcTypeInfo(command) => command.into_builder(&types::TYPE_INFO).build(),
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            [TABLE, VIEW].into_iter().for_each(|name| builder.append(name));
            builder.build()
        }
        Command::CommandGetPrimaryKeys(_) => no_rows([column(""), vec![text("key_name", true), sequence]].concat()),
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => {
            let names = vec![sequence, text("fk_key_name", true), text("pk_key_name", true)];
            let rules = ["update_rule", "delete_rule"].map(|name| Field::new(name, DataType::UInt8, false));
            no_rows([column("pk_"), column("fk_"), names, rules.to_vec()].concat())
        }
        other => return Err(unsupported(&other)),
    }
    .map_err(Error::internal)
}

/// Each after its catalog's name and its own.
fn schemas(catalogs: &dyn CatalogProviderList) -> Vec<(String, String, Arc<dyn SchemaProvider>)> {
    let mut all = Vec::new();
    for name in catalogs.catalog_names() {
        let Some(catalog) = catalogs.catalog(&name) else { continue };
        let found = |schema: String| catalog.schema(&schema).map(|tables| (name.clone(), schema, tables));
        all.extend(catalog.schema_names().into_iter().filter_map(found));
    }
    all
}

async fn tables(
    catalogs: Arc<dyn CatalogProviderList>,
    command: CommandGetTables,
    needs_workers: bool,
) -> Result<RecordBatch> {
    let mut names = CommandGetTables { include_schema: false, ..command.clone() }.into_builder();
    for (catalog, schema, tables) in schemas(&*catalogs) {
        for name in tables.table_names() {
            let Some(kind) = tables.table_type(&name).await.map_err(from_engine)? else { continue };
            let kind = if kind == TableType::View { VIEW } else { TABLE };
            names.append(&catalog, &schema, name, kind, &Schema::empty()).map_err(Error::internal)?;
        }
    }
    // Only the tables that match have their files listed.
    let matching = names.build().map_err(Error::invalid)?;
    if !command.include_schema {
        return Ok(matching);
    }
    let mut builder = command.into_builder();
    for row in 0..matching.num_rows() {
        let [catalog, schema, name, kind] = [0, 1, 2, 3].map(|at| matching.column(at).as_string::<i32>().value(row));
        let Some(tables) = catalogs.catalog(catalog).and_then(|catalog| catalog.schema(schema)) else { continue };
        let columns = match catalog::open(&*tables, name).await {
            Ok(table) => types::described(&table.schema()),
            Err(error) if matching.num_rows() == 1 => return Err(error),
            Err(error) if needs_workers && error.kind() == ErrorKind::WorkerLost => return Err(error),
            // One table whose files are gone must not hide all the others from a tool that lists them.
            Err(error) => {
                tracing::warn!(table = name, "a table is listed without its columns: {error}");
                Schema::empty()
            }
        };
        builder.append(catalog, schema, name, kind, &columns).map_err(Error::internal)?;
    }
    builder.build().map_err(Error::internal)
}
