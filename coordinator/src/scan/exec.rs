//! The leaf operator. It fetches each unit from a replica wherever it runs itself, so its placement affects
//! speed and never the answer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::Output;
use parking_lot::Mutex;

use super::fetch::Committed;
use super::plan::{ScanPlan, ScanPlanner};
use super::progress::{Buckets, ScanProgress};
use super::{dynamic, fetch, groups};
use crate::cluster::Workers;
use crate::runtime::errors::to_engine;

/// Other counters appear once they are not zero.
const ALWAYS_SHOWN: [&str; 7] = [
    "row_groups_read",
    "bytes_needed",
    "bytes_read",
    "read_requests",
    "pages_read",
    "pages_decoded_gpu",
    "pages_decoded_cpu",
];

#[derive(Debug)]
pub struct ScanExec {
    pub plan: ScanPlan,
    pub workers: Workers,
    /// What it has read in this process.
    pub progress: Arc<Mutex<ScanProgress>>,
    /// Where the scan runs beside its planner, the engine's dynamic filters can prune it further.
    planner: Option<ScanPlanner>,
    dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// Partitions take the units in turn.
    pub fn new(plan: ScanPlan, partitions: usize, workers: Workers, planner: Option<ScanPlanner>) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(plan.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self {
            plan,
            workers,
            progress: Arc::default(),
            planner,
            dynamic_filters: Vec::new(),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    pub fn buckets(&self) -> Buckets {
        Buckets { row_groups: self.plan.stats.row_groups_total }
    }

    /// For a scan of aggregates that runs in one piece, about how many rows it returns at most, if its footers tell.
    pub fn likely_groups(&self) -> Option<u64> {
        groups::estimate(&self.planner.as_ref().filter(|_| !self.plan.staged)?.snapshot, &self.plan)
    }

    pub fn with_plan(&self, plan: ScanPlan) -> Arc<dyn ExecutionPlan> {
        let scan = Self::new(plan, self.partitions(), self.workers.clone(), self.planner.clone());
        Arc::new(Self { progress: self.progress.clone(), ..scan })
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ScanPlan { location, spec, assignments, stats, schema, .. } = &self.plan;
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let kind = if matches!(spec.output, Output::Rows(_)) { "columns" } else { "aggregates" };
        write!(out, "PageScan: location={location}, {kind}=[{}]", names.join(", "))?;
        if let Some(filter) = &spec.filter {
            write!(out, ", filter={}", filter.display(&spec.columns))?;
        }
        let rows: u64 = assignments.iter().map(|assignment| assignment.unit.rows.count()).sum();
        let planned: Vec<String> = stats.counters().iter().map(|(name, count)| format!("{name}={count}")).collect();
        write!(out, ", pruning=[{}], units={}, candidate_rows={rows}", planned.join(", "), assignments.len())?;
        self.dynamic_filters.iter().try_for_each(|filter| write!(out, ", {filter}"))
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
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.dynamic_filters.iter().apply_until_stop(visit)
    }

    /// Keeps dynamic filters as hints. The operators above still apply them.
    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let dynamic: Vec<_> =
            offered.parent_filters.iter().map(|offer| offer.filter.clone()).filter(dynamic::is_dynamic).collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        let usable =
            self.planner.is_some() && self.plan.spec.pruning && matches!(self.plan.spec.output, Output::Rows(_));
        if dynamic.is_empty() || !usable {
            return Ok(answer);
        }
        let scan = Self::new(self.plan.clone(), self.partitions(), self.workers.clone(), self.planner.clone());
        Ok(answer.with_updated_node(Arc::new(Self {
            dynamic_filters: [self.dynamic_filters.clone(), dynamic].concat(),
            ..scan
        })))
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let own = self.plan.assignments.iter().skip(partition).step_by(self.partitions()).cloned().collect();
        let (metrics, schema) = (self.metrics.clone(), self.plan.schema.clone());
        let output_rows = MetricBuilder::new(&metrics).output_rows(partition);
        let mut counters = HashMap::<String, Count>::new();
        let (progress, buckets) = (self.progress.clone(), self.buckets());
        let mut record = move |committed: &Committed| {
            progress.lock().record(buckets, &committed.stats, &committed.reads);
            let always = ALWAYS_SHOWN.iter().filter(|_| counters.is_empty()).map(|&name| (name.to_owned(), 0));
            for (name, value) in always.chain(committed.stats.counters()).collect::<Vec<_>>() {
                let is_peak = Stats::is_peak(&name);
                let counter = counters
                    .entry(name)
                    .or_insert_with_key(|name| MetricBuilder::new(&metrics).counter(name.clone(), partition));
                counter.add((value as usize).saturating_sub(if is_peak { counter.value() } else { 0 }));
            }
            output_rows.add(committed.batches.iter().map(RecordBatch::num_rows).sum());
        };
        record(&Committed::default());
        let results = match self.planner.clone().filter(|_| !self.dynamic_filters.is_empty()) {
            Some(planner) => dynamic::run(planner, self.plan.clone(), self.dynamic_filters.clone(), own).boxed(),
            None => fetch::run(self.workers.clone(), &self.plan, self.plan.spec.clone(), own).boxed(),
        };
        let batches = results.map_err(to_engine).map_ok(move |committed| {
            record(&committed);
            let schema = schema.clone();
            stream::iter(committed.batches.into_iter().map(move |batch| -> Result<RecordBatch> {
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                // A key that is computed from text literals comes as views, and the engine may expect plain text.
                let columns = batch.columns().iter().zip(schema.fields());
                let columns = columns.map(|(array, field)| cast(array, field.data_type())).collect::<Result<_, _>>()?;
                Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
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
            (Output::Aggregates(aggregation), _) if aggregation.keys.is_empty() => {
                (Precision::Inexact(units().count()), 0)
            }
            (Output::Aggregates(_), _) | (Output::Rows(_), Some(_)) => (Precision::Inexact(rows), bytes),
            (Output::Rows(_), None) => (Precision::Exact(rows), bytes),
        };
        Ok(Arc::new(Statistics {
            num_rows,
            total_byte_size: Precision::Inexact(bytes),
            ..Statistics::new_unknown(&self.plan.schema)
        }))
    }
}
