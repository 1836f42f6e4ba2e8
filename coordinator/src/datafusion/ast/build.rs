//! Makes pieces of the syntax tree.

use datafusion::common::{Result, internal_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName, Query,
    Select, SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = Vec::from_iter(args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))));
    Expr::Function(Function {
        name: vec![quoted(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub fn alias(name: &str, columns: Vec<Ident>) -> TableAlias {
    let columns = Vec::from_iter(columns.into_iter().map(|name| TableAliasColumnDef { name, data_type: None }));
    TableAlias { explicit: true, name: quoted(name), columns, at: None }
}

/// `SELECT *`, with the clauses that `fill` gives it.
pub fn select(fill: impl FnOnce(&mut Select)) -> Result<Box<Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT *")?.parse_query()?;
    let SetExpr::Select(select) = &mut *query.body else { return internal_err!("SELECT * was parsed as {query}") };
    fill(select);
    Ok(query)
}

/// `SELECT * FROM table`.
pub fn select_table(table: ObjectName) -> Result<Box<Query>> {
    let mut from = Parser::new(&GenericDialect).try_with_sql("t")?.parse_table_and_joins()?;
    let TableFactor::Table { name, .. } = &mut from.relation else { return internal_err!("t was parsed as {from}") };
    *name = table;
    select(|select| select.from = vec![from])
}

/// Makes `query` into `SELECT item FROM (query) AS rows(columns)`.
pub fn select_from(query: &mut Box<Query>, item: SelectItem, columns: Vec<Ident>) -> Result<()> {
    let subquery = std::mem::replace(query, select(|_| {})?);
    let relation = TableFactor::Derived { lateral: false, subquery, alias: Some(alias("rows", columns)), sample: None };
    *query = select(|select| {
        (select.projection, select.from) = (vec![item], vec![TableWithJoins { relation, joins: Vec::new() }]);
    })?;
    Ok(())
}
