//! A request that is under way. A task of the runtime runs it a few batches ahead, and Python takes those as it likes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use pagescan_cli::{Part, ProgressSource, Request, Response};
use pagescan_format::types::plain_schema;
use pagescan_protocol::flight::ipc::with_layouts;
use pagescan_protocol::stats::Stats;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::capsules::Batch;
use crate::failure::guarded;
use crate::process::{self, Own};

pub const CLOSED: &str = "the connection is closed";
const QUEUED_BATCHES: usize = 4;
/// The text of a batch with more rows is gathered on another thread, for this many batches at once.
const MANY_ROWS: usize = 2048;
const AT_ONCE: usize = 4;
const PROGRESS_TIMEOUT: Duration = Duration::from_millis(200);

enum Event {
    /// The first has no rows, and gives the schema.
    Batch(RecordBatch),
    End(Box<Stats>),
}

/// What is known once the request has been planned.
struct Planned {
    progress: Option<ProgressSource>,
    changes: bool,
}

struct Running {
    events: Mutex<mpsc::Receiver<Result<Event>>>,
    planned: Arc<OnceLock<Planned>>,
    /// As JSON, once the last batch has been taken.
    stats: OnceLock<String>,
    closing: CancellationToken,
    stop: DropGuard,
}

/// Dropping it stops the request.
#[pyclass(frozen, module = "pagescan._native")]
pub struct Run(Own<Running>);

/// The engine's own text is views into its pages, which few of pyarrow's functions take.
async fn plain(part: Part, schema: SchemaRef) -> Result<Part> {
    let Part::Rows(batch) = part else { return Ok(part) };
    let is_large = batch.num_rows() > MANY_ROWS && batch.schema_ref().fields() != schema.fields();
    let convert = move || with_layouts(&batch, &schema);
    Ok(Part::Rows(if is_large { tokio::task::spawn_blocking(convert).await? } else { convert() }?))
}

async fn forward(request: Request, events: &mpsc::Sender<Result<Event>>, planned: &OnceLock<Planned>) -> Result<Event> {
    let Response { schema, parts, progress_source, changes } = request.await?;
    _ = planned.set(Planned { progress: progress_source, changes });
    let (schema, mut stats) = (Arc::new(plain_schema(&schema)), Box::<Stats>::default());
    let first = Part::Rows(RecordBatch::new_empty(schema.clone()));
    let rest = parts.map_ok(move |part| plain(part, schema.clone())).try_buffered(AT_ONCE);
    let mut parts = futures::stream::iter([Ok(first)]).chain(rest).boxed();
    while let Some(part) = parts.try_next().await? {
        match part {
            Part::Rows(batch) => events.send(Ok(Event::Batch(batch))).await.ok().context("the result was dropped")?,
            Part::Stats(more) => stats.add(&more),
        }
    }
    Ok(Event::End(stats))
}

impl Run {
    /// `closing` is the connection's.
    pub fn start(request: Request, closing: CancellationToken) -> Result<Self> {
        let ((sender, events), stop) = (mpsc::channel(QUEUED_BATCHES), closing.child_token());
        let planned = Arc::<OnceLock<Planned>>::default();
        let own = planned.clone();
        let work = async move { _ = sender.send(forward(request, &sender, &own).await).await };
        process::runtime()?.spawn(stop.clone().run_until_cancelled_owned(work));
        let (events, stop) = (Mutex::new(events), stop.drop_guard());
        Ok(Self(Own::new(Running { events, planned, stats: OnceLock::new(), closing, stop })))
    }
}

#[pymethods]
impl Run {
    /// `None` if no batch came in that time, or if the result has ended, which [`Self::stats`] tells.
    fn wait(&self, python: Python<'_>, seconds: f64) -> PyResult<Option<Batch>> {
        guarded(python, || {
            let running = self.0.get()?;
            let mut events = running.events.lock();
            let next = async { timeout(Duration::from_secs_f64(seconds), events.recv()).await };
            let Ok(event) = process::runtime()?.block_on(next) else { return Ok(None) };
            match event.transpose()? {
                Some(Event::Batch(batch)) => Ok(Some(Batch(batch))),
                Some(Event::End(stats)) => {
                    _ = running.stats.set(serde_json::to_string(&stats)?);
                    Ok(None)
                }
                None if running.closing.is_cancelled() => Err(anyhow!(CLOSED)),
                None => Err(anyhow!("the result broke off before its end")),
            }
        })
    }

    /// Ask when the first batch has come.
    fn changes(&self) -> bool {
        self.0.get().is_ok_and(|running| running.planned.get().is_some_and(|planned| planned.changes))
    }

    fn stats(&self) -> Option<String> {
        self.0.get().ok()?.stats.get().cloned()
    }

    /// From 0 to 1, if it is known.
    fn progress(&self, python: Python<'_>) -> PyResult<Option<f64>> {
        guarded(python, || {
            let Some(source) = self.0.get()?.planned.get().and_then(|planned| planned.progress.as_ref()) else {
                return Ok(None);
            };
            let report = process::runtime()?.block_on(async { timeout(PROGRESS_TIMEOUT, source()).await });
            Ok(report.ok().flatten().map(|report| report.progress))
        })
    }

    fn cancel(&self) {
        self.0.get().iter().for_each(|running| running.stop.token().cancel());
    }
}
