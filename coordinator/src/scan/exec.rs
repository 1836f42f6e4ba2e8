//! The leaf operator. It fetches each unit from a holder wherever it runs itself, so its placement affects
//! speed and never the answer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};
use pagescan_shared::work::Output;

use super::feed::{self, Delivery};
use super::plan::ScanPlan;
use crate::cluster::Holders;
use crate::errors::to_engine;

/// Counters that only planning moves, and that the operator's line shows.
const PLANNED: [&str; 2] = ["bytes_total", "row_groups_total"];

#[derive(Debug)]
pub struct ScanExec {
    pub plan: ScanPlan,
    pub holders: Holders,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// Partitions take the units in turn.
    pub fn new(plan: ScanPlan, partitions: usize, holders: Holders) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(plan.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { plan, holders, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    pub fn with_plan(&self, plan: ScanPlan) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self::new(plan, self.partitions(), self.holders.clone()))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ScanPlan { location, spec, assignments, stats, schema } = &self.plan;
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let kind = if matches!(spec.output, Output::Rows(_)) { "columns" } else { "aggregates" };
        write!(out, "PageScan: location={location}, {kind}=[{}]", names.join(", "))?;
        if let Some(filter) = &spec.filter {
            write!(out, ", filter={}", filter.display(&spec.columns))?;
        }
        let rows: u64 = assignments.iter().map(|assignment| assignment.unit.rows.count()).sum();
        write!(out, ", bytes_total={}, row_groups_total={}", stats.bytes_total, stats.row_groups_total)?;
        write!(out, ", units={}, candidate_rows={rows}, pruning_bytes_read={}", assignments.len(), stats.bytes_read)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "PageScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let own = self.plan.assignments.iter().skip(partition).step_by(self.partitions()).cloned().collect();
        let (metrics, schema) = (self.metrics.clone(), self.plan.schema.clone());
        let output_rows = MetricBuilder::new(&metrics).output_rows(partition);
        let mut counters = HashMap::<String, Count>::new();
        let mut record = move |delivery: &Delivery| {
            for (name, value) in
                delivery.stats.counters().into_iter().filter(|(name, _)| !PLANNED.contains(&name.as_str()))
            {
                let counter = counters
                    .entry(name)
                    .or_insert_with_key(|name| MetricBuilder::new(&metrics).counter(name.clone(), partition));
                counter.add(value as usize);
            }
            output_rows.add(delivery.batches.iter().map(RecordBatch::num_rows).sum());
        };
        record(&Delivery { batches: Vec::new(), stats: Default::default() });
        let batches =
            feed::run(self.holders.clone(), self.plan.spec.clone(), own).map_err(to_engine).map_ok(move |delivery| {
                record(&delivery);
                let schema = schema.clone();
                stream::iter(delivery.batches.into_iter().map(move |batch| -> Result<RecordBatch> {
                    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
                }))
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.plan.schema.clone(), batches.try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let (first, step) = args.partition().map_or((0, 1), |partition| (partition, self.partitions()));
        let units = || self.plan.assignments.iter().skip(first).step_by(step).map(|assignment| &assignment.unit);
        let rows = units().map(|unit| unit.rows.count() as usize).fold(0, usize::saturating_add);
        let bytes = units().map(|unit| unit.bytes as usize).fold(0, usize::saturating_add);
        let (num_rows, bytes) = match (&self.plan.spec.output, &self.plan.spec.filter) {
            (Output::Aggregates(_), _) => (Precision::Inexact(units().count()), 0),
            (Output::Rows(_), Some(_)) => (Precision::Inexact(rows), bytes),
            (Output::Rows(_), None) => (Precision::Exact(rows), bytes),
        };
        Ok(Arc::new(Statistics {
            num_rows,
            total_byte_size: Precision::Inexact(bytes),
            ..Statistics::new_unknown(&self.plan.schema)
        }))
    }
}
