//! A table whose scan applies the dynamic filters that joins and aggregates offer it, as any scan may.
//!
//! A wrong filter loses rows only in such a scan. DataFusion's own is the one for Parquet, which this workspace does
//! not build.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::filter::batch_filter;
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct FilteringTable(pub Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for FilteringTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(Arc::new(FilteringScan { rows: self.0.scan(state, columns, &[], None).await?, filter: lit(true) }))
    }
}

#[derive(Debug)]
struct FilteringScan {
    rows: Plan,
    filter: Arc<dyn PhysicalExpr>,
}

impl DisplayAs for FilteringScan {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.name(), self.filter)
    }
}

impl ExecutionPlan for FilteringScan {
    fn name(&self) -> &str {
        "FilteringScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.rows.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.filter)
    }

    /// Takes the filters as hints, so the operators above keep theirs.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let filter = conjunction(offered.parent_filters.iter().map(|offer| offer.filter.clone()));
        let answer = FilterPushdownPropagation::<Plan>::all_unsupported(offered);
        Ok(match phase {
            FilterPushdownPhase::Pre => answer,
            FilterPushdownPhase::Post => answer.with_updated_node(Arc::new(Self { rows: self.rows.clone(), filter })),
        })
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let filter = self.filter.clone();
        let batches = self.rows.execute(partition, context)?.map(move |batch| batch_filter(&batch?, &filter));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
