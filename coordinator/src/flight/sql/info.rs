//! What the server says of itself and of its SQL. JDBC's `DatabaseMetaData` expects an answer to every question.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow_flight::sql::SqlInfo::*;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    SqlNullOrdering as Nulls, SqlOuterJoinsSupportLevel as Joins, SqlSupportedCaseSensitivity as Case,
    SqlSupportedResultSetConcurrency as Concurrency, SqlSupportedResultSetType as Cursor, SqlSupportedTransaction,
    SqlTransactionIsolationLevel as Isolation, SupportedSqlGrammar as Grammar,
};
use datafusion::execution::SessionStateDefaults;

use crate::datafusion::limits::REQUEST_BYTES;

pub static SQL_INFO: LazyLock<SqlInfoData> = LazyLock::new(|| {
    let mut info = SqlInfoDataBuilder::new();
    let texts = [
        (FlightSqlServerName, "pagescan"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
        (SqlCatalogTerm, "catalog"),
    ];
    texts.into_iter().for_each(|(name, text)| info.append(name, text));

    let yes = [
        FlightSqlServerSql,
        FlightSqlServerCancel,
        SqlDdlTable,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsNonNullableColumns,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
        SqlBatchUpdatesSupported,
    ];
    yes.into_iter().for_each(|name| info.append(name, true));
    let no = [
        FlightSqlServerReadOnly,
        FlightSqlServerSubstrait,
        FlightSqlServerBulkIngestion,
        FlightSqlServerIngestTransactionsSupported,
        // A cluster has one of each.
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlSupportsDifferentTableCorrelationNames,
        // The escape is always a backslash.
        SqlSupportsLikeEscapeClause,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlTransactionsSupported,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ];
    no.into_iter().for_each(|name| info.append(name, false));

    let up_to = |last: i32| (2 << last) - 1;
    let numbers = [
        (FlightSqlServerTransaction, SqlSupportedTransaction::None as i32),
        // A handle never expires.
        (FlightSqlServerStatementTimeout, 0),
        (SqlIdentifierCase, Case::SqlCaseSensitivityLowercase as i32),
        // There is no value for "as it is written".
        (SqlQuotedIdentifierCase, Case::SqlCaseSensitivityUnknown as i32),
        (SqlNullOrdering, Nulls::SqlNullsSortedHigh as i32),
        // The rest are sets, with a bit for each value.
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedGrammar, up_to(Grammar::SqlCoreGrammar as i32)),
        (SqlAnsi92SupportedLevel, 0b1),
        (SqlOuterJoinsSupportLevel, up_to(Joins::SqlFullOuterJoins as i32) - 1),
        (SqlSchemasSupportedActions, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedSubqueries, 0b1111),
        (SqlSupportedUnions, 0b11),
        (SqlSupportedTransactionsIsolationLevels, 1 << Isolation::SqlTransactionNone as i32),
        (SqlSupportedResultSetTypes, 1 << Cursor::SqlResultSetTypeForwardOnly as i32),
        (SqlSupportedConcurrenciesForResultSetForwardOnly, 1 << Concurrency::SqlResultSetConcurrencyReadOnly as i32),
    ];
    numbers.into_iter().for_each(|(name, number)| info.append(name, number));

    // 0 stands for no limit.
    let limits = SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32;
    limits.filter(|&name| name != SqlMaxRowSizeIncludesBlobs as u32).for_each(|name| info.append(name, 0_i64));
    info.append(SqlMaxStatementLength, REQUEST_BYTES as i64);
    // JDBC reads this one as 64 bits.
    info.append(SqlDefaultTransactionIsolation, Isolation::SqlTransactionNone as i64);

    let keywords = ["ANALYZE", "ANTI", "EXPLAIN", "ILIKE", "LIMIT", "LOCATION", "OFFSET", "QUALIFY", "SEMI", "STORED"];
    info.append(SqlKeywords, &keywords[..]);
    info.append(SqlNumericFunctions, functions(&["Math Functions"]));
    info.append(SqlStringFunctions, functions(&["String Functions", "Regular Expression Functions"]));
    info.append(SqlSystemFunctions, functions(&["Conditional Functions", "Other Functions"]));
    info.append(SqlDatetimeFunctions, functions(&["Time and Date Functions"]));
    // There is CAST, but not ODBC's CONVERT.
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build().expect("the list is fixed")
});

/// Those in these sections of the engine's manual.
fn functions(sections: &[&str]) -> Vec<String> {
    let mut all = SessionStateDefaults::default_scalar_functions();
    all.retain(|function| function.documentation().is_some_and(|page| sections.contains(&page.doc_section.label)));
    let mut names = Vec::from_iter(all.iter().map(|function| function.name().to_owned()));
    names.sort();
    names
}
