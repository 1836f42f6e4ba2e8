//! `VERSION AS OF` and `TIMESTAMP AS OF`. The engine asks the catalog for a table by its name alone, so each version
//! gets a name of its own:
//!
//! ```text
//! from 'orders/' version as of 12    ->    from "orders/ as of version 12" as "orders/"
//! ```

use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::common::{DataFusionError, Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    DataType, Expr, Ident, ObjectNamePart, Query, TableFactor, TableVersion, Value, VisitorMut,
};
use pagescan_protocol::lake::AsOf;

use crate::catalog::statement;
use crate::datafusion::ast::build;
use crate::datafusion::ast::walk::{self, Flow, flow};

pub fn rename(statement: &mut Statement) -> Result<()> {
    walk::statement(statement, &mut Versions { subqueries: Vec::new() })
}

struct Versions {
    /// For each query around what is being visited, the names that its `WITH` gives, and how many of them count so far.
    subqueries: Vec<(Vec<String>, usize)>,
}

fn normal(ident: &Ident) -> String {
    IdentNormalizer::default().normalize(ident.clone())
}

impl VisitorMut for Versions {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = Vec::from_iter(tables.map(|table| normal(&table.alias.name)));
        let known = if query.with.as_ref().is_some_and(|with| with.recursive) { names.len() } else { 0 };
        self.subqueries.push((names, known));
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.subqueries.pop();
        // Those of `WITH` are the first queries within a query.
        self.subqueries.last_mut().into_iter().for_each(|(_, known)| *known += 1);
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        flow(self.rename(factor))
    }
}

impl Versions {
    fn rename(&self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, version, .. } = factor else { return Ok(()) };
        let Some(as_of) = version.take().as_ref().map(as_of).transpose()? else { return Ok(()) };
        let (Some(ObjectNamePart::Identifier(last)), None) = (name.0.last_mut(), args) else {
            return plan_err!("a table function has no versions; leave out AS OF");
        };
        let own = normal(last);
        if self.subqueries.iter().any(|(names, known)| names.iter().take(*known).any(|name| *name == own)) {
            return plan_err!("WITH gives the name {own} to a subquery, which has no versions");
        }
        *last = build::quoted(&format!("{own} as of {as_of}"));
        alias.get_or_insert_with(|| build::alias(&own, Vec::new()));
        statement::with(|statement| statement.versions.insert(last.value.clone(), (own, as_of)));
        Ok(())
    }
}

fn as_of(version: &TableVersion) -> Result<AsOf> {
    match version {
        TableVersion::VersionAsOf(number) => {
            let parsed = number.to_string().parse().map(AsOf::Version);
            parsed.map_err(|_| plan_datafusion_err!("VERSION AS OF takes a whole number, and {number} is none"))
        }
        TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time) => {
            let value = match time {
                Expr::Value(value) => Some(&value.value),
                Expr::TypedString(typed) if matches!(typed.data_type, DataType::Timestamp(..)) => {
                    Some(&typed.value.value)
                }
                _ => None,
            };
            let Some(Value::SingleQuotedString(text)) = value else {
                return plan_err!("TIMESTAMP AS OF takes a time in single quotes, such as '2026-01-31 12:00:00'");
            };
            Ok(AsOf::Time(string_to_timestamp_nanos(text)?.div_euclid(1_000_000)))
        }
        _ => {
            not_impl_err!("AT, BEFORE or CHANGES after a table is not supported; use VERSION AS OF or TIMESTAMP AS OF")
        }
    }
}
