//! The operator that writes its input, and returns the number of rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as EngineResult;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::future::{Either, select};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::writing::WriteStep;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::files::Files;
use super::folders::Folders;
use super::layout::ParquetLayout;
use super::request::CopyRequest;
use super::row_groups::Gatherer;
use super::writer;
use crate::cluster::{Cluster, Member};
use crate::runtime::errors::{from_engine, to_engine};
use crate::settings::Settings;

const MAX_THREADS: usize = 16;
/// Longer batches are cut, so that row groups come out at about their size.
const BATCH_ROWS: usize = 32 << 10;
const QUEUED_STEPS: usize = 4;

#[derive(Debug, Clone)]
pub struct CopyExec {
    pub input: Arc<dyn ExecutionPlan>,
    request: CopyRequest,
    folders: Arc<Folders>,
    worker: Arc<Member>,
    cluster: Arc<Cluster>,
    properties: Arc<PlanProperties>,
}

/// In order, with as many at work as there are `threads`.
fn on_threads<T: Send + 'static, U: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
    threads: usize,
    work: impl Fn(T) -> Result<U> + Clone + Send + 'static,
) -> BoxStream<'static, Result<U>> {
    let start = move |item| {
        let work = work.clone();
        tokio::task::spawn_blocking(move || work(item)).map(|outcome| outcome?)
    };
    items.map_ok(start).try_buffered(threads).boxed()
}

fn slices(batch: RecordBatch) -> BoxStream<'static, Result<RecordBatch>> {
    let rows = batch.num_rows();
    stream::iter((0..rows).step_by(BATCH_ROWS).map(move |at| Ok(batch.slice(at, BATCH_ROWS.min(rows - at))))).boxed()
}

impl CopyExec {
    /// `count` is the schema of its own result.
    pub async fn new(
        cluster: Arc<Cluster>,
        input: Arc<dyn ExecutionPlan>,
        request: CopyRequest,
        count: SchemaRef,
    ) -> Result<Self> {
        let folders = Arc::new(Folders::new(&input.schema(), &request)?);
        let worker =
            writer::choose(&cluster, &request.target).await.map_err(|error| error.in_file(&request.target.location))?;
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(count),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        Ok(Self { input, request, folders, worker, cluster, properties })
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<RecordBatch> {
        let (sender, steps) = mpsc::channel(QUEUED_STEPS);
        let storing = self.worker.api.write(self.request.target.clone(), ReceiverStream::new(steps).boxed());
        let rows = match select(storing, self.encode(context, sender).boxed()).await {
            Either::Left((stored, encoding)) => {
                stored?;
                encoding.await?
            }
            // The worker clears its files away before it answers. It is the cause, unless it has only been cut off.
            Either::Right((encoded, storing)) => match (encoded, storing.await) {
                (Err(error), Err(stopped)) if stopped.kind() == ErrorKind::Cancelled => return Err(error),
                // A plan that has lost a worker would be run again, and this one may have replaced its own input.
                (Ok(_), Err(lost)) if lost.kind() == ErrorKind::WorkerLost => {
                    let message = format!("{lost}; it had all the files, so see whether they are in place");
                    return Err(Error::new(ErrorKind::Io, message).in_file(&self.request.target.location));
                }
                (encoded, stored) => stored.and(encoded)?,
            },
        };
        writer::note_change(&self.cluster, &self.request.target).await;
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(UInt64Array::from(vec![rows]))])?)
    }

    async fn encode(&self, context: Arc<TaskContext>, steps: mpsc::Sender<WriteStep>) -> Result<u64> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let memory = MemoryConsumer::new("COPY").register(context.memory_pool());
        let Settings { query_memory, engine_memory, .. } = self.cluster.settings;
        let mut gatherer = Gatherer::new(memory, query_memory.min(engine_memory), threads);
        let batches = execute_stream(self.input.clone(), context).map_err(from_engine)?.map_err(from_engine);
        let [dividing, encoding] = [self.folders.clone(), self.folders.clone()];
        let divided =
            on_threads(batches.map_ok(slices).try_flatten().boxed(), threads, move |batch| dividing.divide(&batch));
        let gather = move |divided: Option<Result<_>>| {
            let ready = divided.map_or(Ok(None), |divided| gatherer.push(divided?).map(Some))?;
            Result::<_>::Ok(stream::iter(ready.unwrap_or_else(|| gatherer.flush())).map(Ok))
        };
        let groups = divided.map(Some).chain(stream::iter([None])).map(gather).try_flatten().boxed();
        let mut encoded = on_threads(groups, threads, move |(folder, group)| {
            Ok((folder, group.rows as u64, group.encode(&encoding.layout)?))
        });
        let (mut files, mut count) = (Files::new(steps, self.request.target.is_folder), 0);
        while let Some((folder, rows, chunks)) = encoded.try_next().await? {
            files.append(&self.folders.layout, folder, chunks).await?;
            count += rows;
        }
        files.publish(|| ParquetLayout::new(&self.folders.schema, self.request.compression, None)).await?;
        Ok(count)
    }
}

impl DisplayAs for CopyExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Copy: to={}", self.request.target.location)
    }
}

impl ExecutionPlan for CopyExec {
    fn name(&self) -> &str {
        "Copy"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..(*self).clone() }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        let count = stream::once(self.clone().run(context).map_err(to_engine));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), count)))
    }
}
