//! Has workers index their files, and returns a row for each copy as it is done.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::indexing::{FileToIndex, IndexEvent, Indexed};
use pagescan_protocol::stats::Stats;
use parking_lot::Mutex;

use crate::cluster::Member;
use crate::runtime::errors::to_engine;

pub fn schema() -> SchemaRef {
    let texts = ["file", "worker", "outcome"].map(|name| Field::new(name, DataType::Utf8, false));
    let sizes = ["file_bytes", "index_bytes"].map(|name| Field::new(name, DataType::Int64, false));
    Arc::new(Schema::new([&texts[..], &sizes[..]].concat()))
}

#[derive(Debug, Default)]
pub struct Progress {
    pub stats: Stats,
    /// Of the files, in all and so far.
    pub bytes: u64,
    pub bytes_done: u64,
}

#[derive(Debug)]
pub struct IndexExec {
    location: String,
    shares: Vec<(Arc<Member>, Vec<FileToIndex>)>,
    pub progress: Arc<Mutex<Progress>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl IndexExec {
    /// A worker without files may still have the sidecars of those that it had.
    pub fn new(location: String, shares: Vec<(Arc<Member>, Vec<FileToIndex>)>) -> Self {
        let bytes = shares.iter().flat_map(|(_, files)| files).map(|one| one.file.size).fold(0, u64::saturating_add);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let progress = Arc::new(Mutex::new(Progress { bytes, ..Progress::default() }));
        Self { location, shares, progress, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }

    /// An outcome for each of the worker's files. If its stream breaks off, that is the error of those that are left.
    fn run(&self, member: Arc<Member>, files: Vec<FileToIndex>) -> BoxStream<'static, Result<RecordBatch>> {
        let (progress, metrics, mut counters) =
            (self.progress.clone(), self.metrics.clone(), HashMap::<_, Count>::new());
        let silent = Error::new(ErrorKind::WorkerLost, format!("the worker at {} stopped early", member.name()));
        let events = member.api.index_files(self.location.clone(), files.clone()).chain(stream::iter([Err(silent)]));
        let mut waiting: HashMap<usize, FileToIndex> = files.into_iter().enumerate().collect();
        let outcomes = move |event: Result<IndexEvent>| match event {
            Ok(IndexEvent::Progress(bytes, stats)) => {
                for (name, value) in stats.counters() {
                    let new = |name: &String| MetricBuilder::new(&metrics).counter(name.clone(), 0);
                    counters.entry(name).or_insert_with_key(new).add(value as usize);
                }
                let mut progress = progress.lock();
                progress.stats.add(&stats);
                progress.bytes_done += bytes;
                Vec::new()
            }
            Ok(IndexEvent::Finished(at, outcome)) => {
                Vec::from_iter(waiting.remove(&at).map(|file| row(&file, member.name(), outcome?)))
            }
            Err(error) => waiting.drain().map(|(_, one)| Err(error.clone().in_file(&one.file.path))).collect(),
        };
        events.map(outcomes).flat_map(stream::iter).boxed()
    }
}

fn row(FileToIndex { file, .. }: &FileToIndex, worker: &str, indexed: Indexed) -> Result<RecordBatch> {
    let texts = [&*file.path, worker, if indexed.written { "written" } else { "current" }];
    let texts = texts.map(|text| Arc::new(StringArray::from(vec![text])) as ArrayRef);
    let sizes = [file.size, indexed.bytes].map(|bytes| Arc::new(Int64Array::from(vec![bytes as i64])) as ArrayRef);
    Ok(RecordBatch::try_new(schema(), [&texts[..], &sizes[..]].concat())?)
}

/// One bad file must not keep the others from their indexes, so its error comes last.
fn errors_last(outcomes: BoxStream<'static, Result<RecordBatch>>) -> BoxStream<'static, Result<RecordBatch>> {
    let next = |(mut outcomes, mut first, mut count): (BoxStream<'static, _>, Option<Error>, u64)| async move {
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(batch) => return Ok(Some((batch, (outcomes, first, count)))),
                Err(error) => (first, count) = (first.or(Some(error)), count + 1),
            }
        }
        let note = match count {
            1 => "every other file has its index".to_owned(),
            _ => format!("{count} files in all are left without an index"),
        };
        first.map_or(Ok(None), |error| Err(error.noting(note)))
    };
    stream::try_unfold((outcomes, None, 0), next).boxed()
}

impl DisplayAs for IndexExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "CreateIndex: workers={}", self.shares.len())
    }
}

impl ExecutionPlan for IndexExec {
    fn name(&self) -> &str {
        "CreateIndex"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        let outcomes = stream::select_all(self.shares.iter().cloned().map(|(member, files)| self.run(member, files)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema(), errors_last(outcomes.boxed()).map_err(to_engine))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
