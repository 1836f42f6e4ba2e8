//! The tables in memory that a user sees: those of files that they may read, and the views over nothing else. The rows
//! of `CREATE TABLE` may have come from anywhere, so they are for administrators.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::default_table_source::source_as_provider;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::ViewTable;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use pagescan_cluster::user::User;

use super::parquet_table::ParquetTable;
use super::statement;

/// `all` keeps its tables in memory, so it answers at once.
#[derive(Debug)]
pub struct Visible {
    pub all: Arc<dyn SchemaProvider>,
    pub user: Arc<User>,
}

fn may_see(user: &User, table: &dyn TableProvider) -> bool {
    if let Some(files) = table.downcast_ref::<ParquetTable>() {
        return user.may_read(files.location());
    }
    let Some(view) = table.downcast_ref::<ViewTable>() else {
        return table.is::<GenerateSeriesTable>() || table.is::<CteWorkTable>();
    };
    let until_hidden = view.logical_plan().apply_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan) if !may_see(user, &*source_as_provider(&scan.source)?) => {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    until_hidden.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

impl Visible {
    fn find(&self, name: &str) -> Option<Arc<dyn TableProvider>> {
        let table = self.all.table(name).now_or_never()?.ok()??;
        if may_see(&self.user, &*table) { Some(table) } else { statement::withhold() }
    }
}

#[async_trait]
impl SchemaProvider for Visible {
    fn table_names(&self) -> Vec<String> {
        self.all.table_names().into_iter().filter(|name| self.table_exist(name)).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        // A view's text may name tables that its plan does not use.
        let without_text = |table: Arc<dyn TableProvider>| match table.downcast_ref::<ViewTable>() {
            Some(view) => Arc::new(ViewTable::new(view.logical_plan().clone(), None)) as _,
            None => table,
        };
        Ok(self.find(name).map(without_text))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}
