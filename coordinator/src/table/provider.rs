//! A location as a DataFusion table.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{self, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use pagescan_shared::Error;
use pagescan_shared::expr::Expr;
use pagescan_shared::work::{Output, ScanSpec};

use super::Snapshot;
use crate::cluster::Cluster;
use crate::errors::to_engine;
use crate::scan::{self, ScanExec, translate::Translator};
use crate::stages::Staged;
use crate::statement;

#[derive(Debug)]
pub struct ParquetTable {
    cluster: Arc<Cluster>,
    location: String,
    schema: SchemaRef,
}

impl ParquetTable {
    pub async fn open(cluster: Arc<Cluster>, location: &str) -> pagescan_shared::Result<Self> {
        let schema = statement::snapshot(&cluster, location).await?.schema.clone();
        Ok(Self { cluster, location: location.to_owned(), schema })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    /// The files as the current statement sees them.
    pub async fn snapshot(&self) -> pagescan_shared::Result<Arc<Snapshot>> {
        statement::snapshot(&self.cluster, &self.location).await
    }

    fn positions(&self, filter: &logical_expr::Expr) -> Result<BTreeSet<usize>> {
        filter.column_refs().into_iter().map(|column| Ok(self.schema.index_of(&column.name)?)).collect()
    }

    /// A view or a prepared statement keeps the columns that it was planned with.
    fn check_columns(&self, columns: &Schema, now: &Snapshot) -> pagescan_shared::Result<()> {
        if Arc::ptr_eq(&self.schema, &now.schema) {
            return Ok(());
        }
        for field in columns.fields() {
            let same = now.schema.field_with_name(field.name()).is_ok_and(|current| {
                current.data_type() == field.data_type() && (field.is_nullable() || !current.is_nullable())
            });
            if !same {
                let message = "the column has changed since the view or table was created; create it again";
                return Err(Error::invalid(message).in_file(&self.location).in_column(field.name()));
            }
        }
        Ok(())
    }
}

/// The filter as a scan of these columns would evaluate it, if it can.
fn push_down(filter: &logical_expr::Expr, columns: &SchemaRef) -> Option<Expr> {
    let schema = DFSchema::try_from(columns.clone()).ok()?;
    let physical =
        create_physical_expr(&unnormalize_col(filter.clone()), &schema, &ExecutionProps::new(), &Default::default())
            .ok()?;
    Translator::for_filters(columns).predicate(&physical)
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&logical_expr::Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&logical_expr::Expr| {
            let columns =
                self.positions(filter).and_then(|columns| Ok(self.schema.project(&Vec::from_iter(columns))?));
            match columns.ok().and_then(|columns| push_down(filter, &Arc::new(columns))) {
                Some(_) => TableProviderFilterPushDown::Exact,
                None => TableProviderFilterPushDown::Unsupported,
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[logical_expr::Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let mut used = BTreeSet::from_iter(projection.iter().copied());
        for filter in filters {
            used.append(&mut self.positions(filter)?);
        }
        let used = Vec::from_iter(used);
        let columns = Arc::new(self.schema.project(&used)?);
        let projection: Vec<usize> =
            projection.iter().map(|column| used.partition_point(|other| other < column)).collect();
        let snapshot = self.snapshot().await.map_err(to_engine)?;
        self.check_columns(&columns, &snapshot).map_err(to_engine)?;

        // The optimizer may have rewritten a filter since it was accepted, into a form that no longer fits.
        let (mut pushed, mut residue) = (Vec::new(), Vec::new());
        for filter in filters {
            match push_down(filter, &columns) {
                Some(Expr::And(terms)) => pushed.extend(terms),
                Some(term) => pushed.push(term),
                None => residue.push(unnormalize_col(filter.clone())),
            }
        }
        let filter = if pushed.len() > 1 { Some(Expr::And(pushed)) } else { pushed.pop() };
        let output = Output::Rows(if residue.is_empty() { projection.clone() } else { (0..used.len()).collect() });
        let spec = ScanSpec { columns: columns.clone(), filter, output };
        let limit = limit.filter(|_| filters.is_empty());
        let plan = scan::plan(&self.cluster, &self.location, &snapshot, spec, limit).await.map_err(to_engine)?;
        statement::with(|statement| statement.stats.add(&plan.stats));

        let staged = state.config().get_extension::<Staged>().is_some();
        let partitions = if staged { state.config().target_partitions() } else { 1 };
        let scan = Arc::new(ScanExec::new(plan, partitions, self.cluster.holders.clone()));
        let Some(residue) = conjunction(residue) else { return Ok(scan) };
        let predicate = state.create_physical_expr(residue, &DFSchema::try_from(columns)?)?;
        Ok(Arc::new(FilterExecBuilder::new(predicate, scan).apply_projection(Some(projection))?.build()?))
    }
}
