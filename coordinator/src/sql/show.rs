//! `SHOW CREATE TABLE` and `SHOW COLUMNS`. The engine answers both from `information_schema`, which has a definition only
//! for views, and nothing for a path.

use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, cast, col, lit};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, ShowCreateObject, ShowStatementIn, ShowStatementOptions};
use datafusion::sql::unparser::expr_to_sql;

use super::context::Context;
use crate::catalog::{ParquetTable, statement};
use crate::datafusion::ast::build::quoted;
use crate::runtime::errors::to_engine;

/// `None` for any other statement.
pub fn plan(context: &Context<'_>, statement: &Statement) -> Result<Option<LogicalPlan>> {
    let Statement::Statement(statement) = statement else { return Ok(None) };
    let (name, creates) = match &**statement {
        ast::Statement::ShowCreate { obj_type: ShowCreateObject::Table | ShowCreateObject::View, obj_name } => {
            (obj_name, true)
        }
        ast::Statement::ShowColumns {
            extended: false,
            full: false,
            show_options:
                ShowStatementOptions {
                    show_in: Some(ShowStatementIn { clause: _, parent_type: None, parent_name: Some(name) }),
                    starts_with: None,
                    limit: None,
                    limit_from: None,
                    filter_position: None,
                },
        } => (name, false),
        _ => return Ok(None),
    };
    let name = object_name_to_table_reference(name.clone(), true)?;
    let (table, name) = (context.table(name.clone())?, context.full_name(name));
    let (headings, rows) = if creates {
        (&["definition"][..], vec![vec![definition(&name.table, &*table)?]])
    } else {
        let row = |field: &FieldRef| {
            let nullable = if field.is_nullable() { "YES" } else { "NO" };
            vec![field.name().clone(), field.data_type().to_string(), nullable.to_owned()]
        };
        (&["column_name", "data_type", "is_nullable"][..], table.schema().fields().iter().map(row).collect())
    };
    if rows.is_empty() {
        return Ok(None);
    }
    let place = [("table_catalog", name.catalog), ("table_schema", name.schema), ("table_name", name.table)];
    let place = place.into_iter().map(|(heading, part)| lit(&*part).alias(heading));
    let own = headings.iter().zip(1..).map(|(heading, at)| col(format!("column{at}")).alias(*heading));
    let rows = LogicalPlanBuilder::values(rows.into_iter().map(|row| row.into_iter().map(lit).collect()).collect())?;
    rows.project(place.chain(own))?.build().map(Some)
}

fn definition(name: &str, table: &dyn TableProvider) -> Result<String> {
    if let Some(written) = table.get_table_definition() {
        return Ok(written.to_owned());
    }
    let list = |fields: &Fields| {
        let each = fields.iter().map(|field| column(table, field)).collect::<Result<Vec<_>>>();
        each.map(|each| format!("({})", each.join(", ")))
    };
    if let Some(files) = table.downcast_ref::<ParquetTable>() {
        let stored = match files.listed_columns() {
            (fields, _) if fields.is_empty() => "STORED AS PARQUET".to_owned(),
            (fields, true) => format!("{} STORED AS PARQUET", list(fields)?),
            (fields, false) => format!("STORED AS PARQUET PARTITIONED BY {}", list(fields)?),
        };
        let location = ast::Value::SingleQuotedString(files.location().to_owned());
        return Ok(format!("CREATE EXTERNAL TABLE {} {stored} LOCATION {location}", quoted(name)));
    }
    if table.table_type() != TableType::Base {
        statement::user().check_admin("see a view's definition").map_err(to_engine)?;
        return not_impl_err!("{name} is built in, and has no definition");
    }
    Ok(format!("CREATE TABLE {} {}", quoted(name), list(table.schema().fields())?))
}

fn column(table: &dyn TableProvider, field: &FieldRef) -> Result<String> {
    let mut text = format!("{} {}", quoted(field.name()), sql_type(field.data_type()));
    if !field.is_nullable() {
        text += " NOT NULL";
    }
    if let Some(default) = table.get_column_default(field.name()) {
        text += &format!(" DEFAULT {}", expr_to_sql(default)?);
    }
    Ok(text)
}

/// A type that SQL cannot name is given as Arrow does.
fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Binary | DataType::BinaryView | DataType::LargeBinary => "BYTEA".to_owned(),
        DataType::Time32(_) | DataType::Time64(_) => "TIME".to_owned(),
        DataType::Timestamp(unit, zone) => {
            format!("TIMESTAMP({}){}", *unit as u8 * 3, if zone.is_some() { " WITH TIME ZONE" } else { "" })
        }
        DataType::List(item) | DataType::LargeList(item) => format!("{}[]", sql_type(item.data_type())),
        DataType::FixedSizeList(item, size) => format!("{}[{size}]", sql_type(item.data_type())),
        DataType::Struct(fields) => {
            let each = fields.iter().map(|field| format!("{} {}", quoted(field.name()), sql_type(field.data_type())));
            format!("STRUCT<{}>", Vec::from_iter(each).join(", "))
        }
        _ => match expr_to_sql(&cast(Expr::Literal(ScalarValue::Null, None), data_type.clone())) {
            Ok(ast::Expr::Cast { data_type, .. }) => data_type.to_string(),
            _ => data_type.to_string(),
        },
    }
}
