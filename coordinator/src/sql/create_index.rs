//! Parses `CREATE INDEX [IF NOT EXISTS] [NAME] ON TABLE [(COLUMN, ...)]`. The engine's parser insists on columns.

use std::sync::Arc;

use datafusion::catalog::default_table_source::provider_as_source;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::StreamExt;
use futures::future::join_all;
use pagescan_error::{Error, ErrorKind};

use super::rest_catalogs;
use super::struct_fields::dotted_name;
use crate::catalog::{Catalog, ParquetTable, allow_path, statement};
use crate::cluster::Cluster;
use crate::indexing::IndexTable;
use crate::runtime::errors::to_engine;

/// `None` for any other statement. The work is done when the plan runs.
pub async fn plan(state: &SessionState, sql: &str) -> Result<Option<LogicalPlan>> {
    let Some((mut name, lookups)) = parse(sql)? else { return Ok(None) };
    statement::user().check_admin("create indexes").map_err(to_engine)?;
    statement::with(|statement| statement.changes = true);
    rest_catalogs::locate(state, &mut name);
    let reference = object_name_to_table_reference(name, true)?;
    let names = &state.config_options().catalog;
    // An index changes no answer, and `pagescan index` cannot tell a table's name from a folder's.
    allow_path(reference.table());
    let schema = state.schema_for_ref(reference.clone())?;
    let found = schema.table(reference.table()).await?;
    if let (None, Some(catalog)) = (&found, schema.downcast_ref::<Catalog>())
        && let Some((name, cause)) = statement::with(|statement| statement.misses.last().cloned())
    {
        remove_sidecars(catalog.cluster(), cause.file().unwrap_or(&name), &cause).await;
    }
    let found = found.ok_or_else(|| {
        plan_datafusion_err!(
            "table '{}' not found",
            reference.clone().resolve(&names.default_catalog, &names.default_schema)
        )
    })?;
    let lookups = lookups.iter().map(|path| dotted_name(found.schema().fields(), path)).collect::<Result<Vec<_>>>()?;
    let Some(table) = found.downcast_ref::<ParquetTable>() else {
        return plan_err!("only Parquet files can be indexed, and {reference} is not a table of them");
    };
    let snapshot = table.snapshot().await;
    if let Err(cause) = &snapshot {
        remove_sidecars(table.cluster(), table.location(), cause).await;
    }
    let work = IndexTable::new(table.location(), snapshot.map_err(to_engine)?, &lookups).map_err(to_engine)?;
    LogicalPlanBuilder::scan("indexes", provider_as_source(Arc::new(work)), None)?.build().map(Some)
}

/// Where the last file is gone there is no plan to run, and the sidecars would outlive their files.
async fn remove_sidecars(cluster: &Cluster, location: &str, cause: &Error) {
    if cause.kind() == ErrorKind::NotFound
        && let Ok(view) = statement::view(cluster).await
    {
        let running = view.workers.iter().filter(|member| !member.is_lost());
        join_all(running.map(|member| member.api.index_files(location.to_owned(), Vec::new()).count())).await;
    }
}

type Path = Vec<Ident>;

/// The table, and the dotted paths of the columns.
fn parse(sql: &str) -> Result<Option<(ObjectName, Vec<Path>)>, ParserError> {
    // Other statements may be megabytes long, and the parser would first split all of that into tokens.
    let starts_with =
        |word: &&str| sql.trim_start().get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word));
    if !["create", "--", "/*"].iter().any(starts_with) {
        return Ok(None);
    }
    let Ok(mut parser) = Parser::new(&GenericDialect).try_with_sql(sql) else { return Ok(None) };
    if !parser.parse_keywords(&[Keyword::CREATE, Keyword::INDEX]) {
        return Ok(None);
    }
    _ = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    if !parser.parse_keyword(Keyword::ON) {
        parser.parse_identifier()?;
        parser.expect_keyword_is(Keyword::ON)?;
    }
    let (table, mut lookups) = (parser.parse_object_name(false)?, Vec::new());
    if parser.consume_token(&Token::LParen) {
        let dotted = |parser: &mut Parser<'_>| {
            let mut parts = Vec::new();
            while parts.is_empty() || parser.consume_token(&Token::Period) {
                parts.push(parser.parse_identifier()?);
            }
            Ok(parts)
        };
        lookups = parser.parse_comma_separated0(dotted, Token::RParen)?;
        parser.expect_token(&Token::RParen)?;
    }
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF)?;
    Ok(Some((table, lookups)))
}
