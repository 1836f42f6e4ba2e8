//! A request that is under way. A task of the runtime runs it a few batches ahead, and Python takes those as it likes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use pagescan_cli::Request;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::capsules::Batch;
use crate::device::OnDevice;
use crate::failure::guarded;
use crate::forward::{Event, Forwarder, Place, Planned};
use crate::gpu::Gpu;
use crate::process::{self, Own};

pub const CLOSED: &str = "the connection is closed";
const QUEUED_BATCHES: usize = 4;
const PROGRESS_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(IntoPyObject)]
enum Next {
    Host(Batch),
    Device(OnDevice),
}

struct Running {
    events: Mutex<mpsc::Receiver<Result<Event>>>,
    planned: Arc<OnceLock<Planned>>,
    choice: Mutex<Option<oneshot::Sender<Place>>>,
    /// As JSON, once the last batch has been taken.
    stats: OnceLock<String>,
    closing: CancellationToken,
    stop: DropGuard,
}

/// Dropping it stops the request.
#[pyclass(frozen, module = "pagescan._native")]
pub struct Run(Own<Running>);

impl Run {
    /// `closing` is the connection's. Without `on_device`, [`Self::choose`] may yet say where the rows are wanted.
    pub fn start(request: Request, gpu: Arc<Gpu>, on_device: bool, closing: CancellationToken) -> Result<Self> {
        let ((sender, events), stop) = (mpsc::channel(QUEUED_BATCHES), closing.child_token());
        let (planned, (choice, chosen)) = (Arc::<OnceLock<Planned>>::default(), oneshot::channel());
        let mut choice = Some(choice);
        choice.take_if(|_| on_device).map(|choice| choice.send(Place::Device));
        let work = Forwarder { events: sender, planned: planned.clone(), gpu }.run(request, chosen);
        process::runtime()?.spawn(stop.clone().run_until_cancelled_owned(work));
        let (events, choice, stop) = (Mutex::new(events), Mutex::new(choice), stop.drop_guard());
        Ok(Self(Own::new(Running { events, planned, choice, stats: OnceLock::new(), closing, stop })))
    }
}

#[pymethods]
impl Run {
    /// Starts the work, for the GPU or for the host. False if it has started already.
    fn choose(&self, on_device: bool) -> bool {
        let choice = self.0.get().ok().and_then(|running| running.choice.lock().take());
        choice.is_some_and(|choice| choice.send(if on_device { Place::Device } else { Place::Host }).is_ok())
    }

    /// `None` if no batch came in that time, or if the result has ended, which [`Self::stats`] tells.
    fn wait(&self, python: Python<'_>, seconds: f64) -> PyResult<Option<Next>> {
        guarded(python, || {
            let running = self.0.get()?;
            let mut events = running.events.lock();
            let next = async { timeout(Duration::from_secs_f64(seconds), events.recv()).await };
            let Ok(event) = process::runtime()?.block_on(next) else { return Ok(None) };
            match event.transpose()? {
                Some(Event::Batch(batch)) => Ok(Some(Next::Host(Batch(batch)))),
                Some(Event::OnDevice(batch)) => Ok(Some(Next::Device(batch))),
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
