//! The clauses of statements that define, change or describe tables.

use datafusion::common::{Result, not_impl_err};
use datafusion::sql::parser::{self, CreateExternalTable, ExplainStatement};
use datafusion::sql::sqlparser::ast::{
    ColumnDef, ColumnOption, ColumnOptionDef, CreateView, Delete, DescribeAlias, ObjectType, Statement, Update,
    ViewColumnDef,
};

use super::{LEAVE_OUT, refuse};

/// The engine does not check a key, but its optimizer relies on one, and then loses or repeats rows.
const NO_KEYS: (&str, &str) =
    ("PRIMARY KEY, UNIQUE or any other constraint", "nothing would enforce it, so leave it out");

pub fn engine_statement(statement: &parser::Statement) -> Result<()> {
    match statement {
        parser::Statement::CreateExternalTable(CreateExternalTable {
            name: _,
            columns,
            file_type: _,
            locations: _,
            table_partition_cols: _,
            order_exprs: _,
            if_not_exists: _,
            or_replace: _,
            temporary: _,
            unbounded,
            options: _,
            constraints,
        }) => {
            refuse(&[(*unbounded, "UNBOUNDED", LEAVE_OUT), (!constraints.is_empty(), NO_KEYS.0, NO_KEYS.1)])?;
            columns.iter().try_for_each(|one| column(one, true))
        }
        parser::Statement::Explain(ExplainStatement { options: _, statement }) => engine_statement(statement),
        parser::Statement::CopyTo(_) => not_impl_err!("EXPLAIN COPY is not supported; explain its query"),
        parser::Statement::Statement(_) | parser::Statement::Reset(_) => Ok(()),
    }
}

fn column(ColumnDef { name, data_type: _, options }: &ColumnDef, takes_not_null: bool) -> Result<()> {
    options.iter().try_for_each(|ColumnOptionDef { name: _, option }| match option {
        ColumnOption::Null | ColumnOption::Default(_) => Ok(()),
        ColumnOption::NotNull => {
            refuse(&[(!takes_not_null, "NOT NULL in CREATE TABLE ... AS", "create the table, and then INSERT")])
        }
        ColumnOption::PrimaryKey(_) | ColumnOption::Unique(_) => refuse(&[(true, NO_KEYS.0, NO_KEYS.1)]),
        other => not_impl_err!("{other} on the column {name} is not supported; {LEAVE_OUT}"),
    })
}

pub fn statement(statement: &Statement) -> Result<()> {
    match statement {
        // The planner itself takes these two apart, and refuses what it does not obey.
        Statement::Insert(_) => Ok(()),
        Statement::CreateTable(table) => {
            refuse(&[(!table.constraints.is_empty(), NO_KEYS.0, NO_KEYS.1)])?;
            table.columns.iter().try_for_each(|one| column(one, table.query.is_none()))
        }
        Statement::CreateView(own) => view(own),
        Statement::Update(Update {
            update_token: _,
            optimizer_hints: _,
            table,
            assignments: _,
            from,
            selection: _,
            returning,
            output: _,
            or: _,
            order_by: _,
            limit,
        }) => refuse(&[
            (!table.joins.is_empty() || from.is_some(), "UPDATE with FROM or JOIN", "use a subquery"),
            (returning.is_some(), "RETURNING", "select the rows first"),
            (limit.is_some(), "LIMIT in UPDATE", "choose the rows with WHERE"),
        ]),
        Statement::Delete(Delete {
            delete_token: _,
            optimizer_hints: _,
            tables: _,
            from: _,
            using,
            selection: _,
            returning,
            output: _,
            order_by: _,
            limit,
        }) => refuse(&[
            (using.is_some(), "DELETE with USING", "use a subquery"),
            (returning.is_some(), "RETURNING", "select the rows first"),
            (limit.is_some(), "LIMIT in DELETE", "choose the rows with WHERE"),
        ]),
        Statement::Drop { object_type, if_exists: _, names: _, cascade, restrict, purge, temporary, table } => {
            refuse(&[
                (
                    (*cascade || *restrict) && *object_type != ObjectType::Schema,
                    "CASCADE or RESTRICT",
                    "drop each view by its name",
                ),
                (*purge, "PURGE", "DROP never removes files"),
                (*temporary, "DROP TEMPORARY", "no table is temporary"),
                (table.is_some(), "DROP with ON", LEAVE_OUT),
            ])
        }
        Statement::CreateSchema { schema_name, if_not_exists: _, with, options, default_collate_spec, clone } => {
            use datafusion::sql::sqlparser::ast::SchemaName::Simple;
            refuse(&[
                (!matches!(schema_name, Simple(_)), "AUTHORIZATION", LEAVE_OUT),
                (with.is_some() || options.is_some(), "WITH or OPTIONS in CREATE SCHEMA", LEAVE_OUT),
                (default_collate_spec.is_some(), "DEFAULT COLLATE", LEAVE_OUT),
                (clone.is_some(), "CLONE", LEAVE_OUT),
            ])
        }
        // It has some twenty options, and the planner takes none.
        Statement::CreateDatabase { db_name, .. } => {
            let bare = statement.to_string().ends_with(&format!(" {db_name}"))
                && !matches!(statement, Statement::CreateDatabase { clone: Some(_), .. });
            refuse(&[(!bare, "LOCATION, CLONE or any other option of CREATE DATABASE", LEAVE_OUT)])
        }
        Statement::CreateIndex(_) => {
            refuse(&[(true, "UNIQUE INDEX, or an index within another statement,", "use plain CREATE INDEX")])
        }
        Statement::ExplainTable { describe_alias: _, hive_format, has_table_keyword: _, table_name: _ } => refuse(&[(
            hive_format.is_some(),
            "DESCRIBE EXTENDED or FORMATTED",
            "`pagescan inspect` says more of a file",
        )]),
        Statement::Explain {
            describe_alias,
            analyze,
            verbose,
            query_plan,
            estimate,
            statement: _,
            format,
            options,
        } => {
            let describes = *describe_alias != DescribeAlias::Explain;
            refuse(&[
                (*query_plan || *estimate, "EXPLAIN QUERY PLAN or ESTIMATE", "use plain EXPLAIN"),
                (options.is_some(), "a list of options here", "start the statement with EXPLAIN"),
                (describes && (*analyze || *verbose || format.is_some()), "DESCRIBE with options", "use EXPLAIN"),
            ])
        }
        _ => Ok(()),
    }
}

fn view(view: &CreateView) -> Result<()> {
    let CreateView {
        or_alter,
        or_replace: _,
        materialized: _,
        secure,
        name: _,
        name_before_not_exists: _,
        columns,
        query: _,
        options: _,
        cluster_by: _,
        comment: _,
        with_no_schema_binding: _,
        if_not_exists: _,
        temporary: _,
        copy_grants: _,
        to: _,
        params,
    } = view;
    let typed = columns.iter().any(|ViewColumnDef { name: _, data_type, options: _ }| data_type.is_some());
    refuse(&[
        (*or_alter, "OR ALTER", "use OR REPLACE"),
        (*secure, "SECURE VIEW", "every client can read a view's tables"),
        (params.is_some(), "ALGORITHM, DEFINER or SQL SECURITY", LEAVE_OUT),
        (typed, "a type in a view's list of columns", "use CAST"),
    ])
}
