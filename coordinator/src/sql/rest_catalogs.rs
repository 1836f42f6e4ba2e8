//! A name whose first part is none of the engine's catalogs is left to the workers, which know the REST catalogs:
//!
//! ```text
//! from lake.sales.orders    ->    from "iceberg://lake/sales/orders" as "orders"
//! ```

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableFactor, VisitorMut};
use pagescan_protocol::lake::CATALOG_SCHEME;

use crate::datafusion::ast::build;
use crate::datafusion::ast::walk::{self, Flow};

pub fn rename(state: &SessionState, statement: &mut Statement) -> Result<()> {
    walk::statement(statement, &mut Locations(state))
}

/// Returns the last part of the name, if it has made that a location.
pub fn locate(state: &SessionState, name: &mut ObjectName) -> Option<String> {
    if name.0.len() < 3 {
        return None;
    }
    let parts = name.0.iter().map(|part| Some(IdentNormalizer::default().normalize(part.as_ident()?.clone())));
    let mut parts =
        parts.collect::<Option<Vec<_>>>().filter(|parts| state.catalog_list().catalog(&parts[0]).is_none())?;
    let escaped = Vec::from_iter(parts.iter().map(|part| part.replace('%', "%25").replace('/', "%2F")));
    *name = vec![build::quoted(&format!("{CATALOG_SCHEME}{}", escaped.join("/")))].into();
    parts.pop()
}

struct Locations<'a>(&'a SessionState);

impl VisitorMut for Locations<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        if let ast::Statement::ExplainTable { table_name, .. } = statement {
            locate(self.0, table_name);
        }
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { name, alias, args: None, .. } = factor
            && let Some(table) = locate(self.0, name)
        {
            alias.get_or_insert_with(|| build::alias(&table, Vec::new()));
        }
        Flow::Continue(())
    }
}
