//! The task that runs a request, and sends its batches to the queue that Python takes them from.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt};
use pagescan_cli::{Part, Parts, ProgressSource, Request, Response};
use pagescan_format::types::plain_schema;
use pagescan_protocol::api::DeviceWorker;
use pagescan_protocol::device::{Placed, device_schema};
use pagescan_protocol::flight::ipc::with_layouts;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::upload::all_on_device;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::device::OnDevice;
use crate::gpu::Gpu;

/// The text of a batch with more rows is gathered on another thread, for this many batches at once.
const MANY_ROWS: usize = 2048;
const AT_ONCE: usize = 4;
/// A request starts for the host if its reader has not said by then where it wants the rows.
const CHOICE_TIMEOUT: Duration = Duration::from_millis(10);

pub enum Event {
    /// The first has no rows, and gives the schema.
    Batch(RecordBatch),
    OnDevice(OnDevice),
    End(Box<Stats>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    Device,
}

/// What is known once the request has been planned.
pub struct Planned {
    pub progress: Option<ProgressSource>,
    pub changes: bool,
}

pub struct Forwarder {
    pub events: mpsc::Sender<Result<Event>>,
    pub planned: Arc<OnceLock<Planned>>,
    pub gpu: Arc<Gpu>,
}

/// The engine's own text is views into its pages, which few of pyarrow's functions take.
async fn plain(part: Part, schema: SchemaRef) -> Result<Part> {
    let Part::Rows(batch) = part else { return Ok(part) };
    let is_large = batch.num_rows() > MANY_ROWS && batch.schema_ref().fields() != schema.fields();
    let convert = move || with_layouts(&batch, &schema);
    Ok(Part::Rows(if is_large { tokio::task::spawn_blocking(convert).await? } else { convert() }?))
}

fn placed(part: Part) -> Part<Placed> {
    match part {
        Part::Rows(batch) => Part::Rows(Placed::Host(batch)),
        Part::Stats(stats) => Part::Stats(stats),
    }
}

impl Forwarder {
    pub async fn run(self, request: Request, choice: oneshot::Receiver<Place>) {
        _ = self.events.send(self.all(request, choice).await.map(|stats| Event::End(stats.into()))).await;
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.events.send(Ok(event)).await.ok().context("the result was dropped")
    }

    async fn all(&self, request: Request, mut choice: oneshot::Receiver<Place>) -> Result<Stats> {
        let Response { schema, parts, on_device, progress_source, changes } = request.await?;
        _ = self.planned.set(Planned { progress: progress_source, changes });
        let schema = Arc::new(plain_schema(&schema));
        self.send(Event::Batch(RecordBatch::new_empty(schema.clone()))).await?;
        let place = timeout(CHOICE_TIMEOUT, &mut choice).await.ok().and_then(Result::ok).or_else(|| {
            // A choice that was accepted counts, even at the last moment.
            choice.close();
            choice.try_recv().ok()
        });
        if place != Some(Place::Device) {
            return self.to_host(parts, schema).await;
        }
        let worker = self.gpu.clone().worker().await?;
        let parts = match on_device {
            Some(start) => start(worker.clone()),
            None => parts.map_ok(placed).boxed(),
        };
        self.to_device(parts, worker, device_schema(&schema)).await
    }

    async fn to_device(&self, parts: Parts<Placed>, worker: Arc<dyn DeviceWorker>, schema: SchemaRef) -> Result<Stats> {
        let mut stats = Stats::default();
        let rows = parts.try_filter_map(|part| match part {
            Part::Rows(rows) => ready(Ok(Some(rows).filter(|rows| rows.rows() > 0))),
            Part::Stats(more) => {
                stats.add(&more);
                ready(Ok(None))
            }
        });
        let (mut batches, mut is_empty) = (all_on_device(rows, worker.clone(), schema.clone()), true);
        while let Some(batch) = batches.try_next().await? {
            // The GPU's batches are large, so only one waits in the queue.
            drop(self.events.reserve_many(self.events.max_capacity()).await);
            self.send(Event::OnDevice(OnDevice::of(batch, &schema))).await?;
            is_empty = false;
        }
        if is_empty {
            let batch = worker.upload(RecordBatch::new_empty(schema.clone())).await?;
            self.send(Event::OnDevice(OnDevice::of(batch, &schema))).await?;
        }
        drop(batches);
        Ok(stats)
    }

    async fn to_host(&self, parts: Parts, schema: SchemaRef) -> Result<Stats> {
        let mut parts = parts.map_ok(move |part| plain(part, schema.clone())).try_buffered(AT_ONCE);
        let mut stats = Stats::default();
        while let Some(part) = parts.try_next().await? {
            match part {
                Part::Rows(batch) => self.send(Event::Batch(batch)).await?,
                Part::Stats(more) => stats.add(&more),
            }
        }
        Ok(stats)
    }
}
