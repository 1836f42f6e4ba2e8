//! A connection, to the engine in this process or to a server.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Context;
use futures::{FutureExt, StreamExt, stream};
use pagescan_cli::{Connection, Part, Request, Response};
use pagescan_coordinator::{Frame, Given};
use pagescan_protocol::flight::calls::page_ticket;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::capsules::Rows;
use crate::failure::guarded;
use crate::gpu::Gpu;
use crate::process::{self, Own};
use crate::run::{CLOSED, Run};

struct Open {
    connection: Mutex<Option<(Arc<Connection>, Arc<Gpu>)>>,
    closing: CancellationToken,
}

#[pyclass(frozen, module = "pagescan._native")]
pub struct Engine(Own<Open>);

impl Engine {
    fn start(
        &self,
        python: Python<'_>,
        on_device: bool,
        request: impl FnOnce(&Connection) -> anyhow::Result<Request> + Send,
    ) -> PyResult<Run> {
        guarded(python, || {
            let open = self.0.get()?;
            let (connection, gpu) = open.connection.lock().clone().context(CLOSED)?;
            Run::start(request(&connection)?, gpu, on_device, open.closing.clone())
        })
    }
}

#[pymethods]
impl Engine {
    /// `flags` are those of `pagescan query`. A server's rows are uploaded to the GPU `ordinal`.
    #[new]
    fn new(
        python: Python<'_>,
        flags: Vec<OsString>,
        token: Option<String>,
        is_embedded: bool,
        ordinal: usize,
    ) -> PyResult<Self> {
        guarded(python, || {
            is_embedded.then(process::claim_engine).transpose()?;
            let _runtime = process::runtime()?.enter();
            let connection = Arc::new(Connection::from_flags(&flags, token)?);
            let connection = Mutex::new(Some((connection.clone(), Gpu::of(connection, ordinal))));
            Ok(Self(Own::new(Open { connection, closing: CancellationToken::new() })))
        })
    }

    fn sql(
        &self,
        python: Python<'_>,
        sql: String,
        values: Option<Py<Rows>>,
        frames: Vec<(String, Py<Rows>)>,
        on_device: bool,
    ) -> PyResult<Run> {
        let frames = frames.into_iter().map(|(name, rows)| (name, rows.get().0.clone())).collect();
        let given = Given { values: values.map(|rows| rows.get().0.clone()), frames, memory: None };
        self.start(python, on_device, |connection| Ok(connection.given(sql, given)))
    }

    fn job(&self, python: Python<'_>, json: String, on_device: bool) -> PyResult<Run> {
        self.start(python, on_device, |connection| Ok(connection.job(json)))
    }

    fn pages(&self, python: Python<'_>, json: String, on_device: bool) -> PyResult<Run> {
        self.start(python, on_device, |connection| Ok(connection.pages(page_ticket(json.as_bytes())?)))
    }

    /// Gives these very rows back, on the GPU.
    fn upload(&self, python: Python<'_>, rows: Py<Rows>) -> PyResult<Run> {
        let Frame { schema, batches } = rows.get().0.clone();
        let parts = stream::iter(batches.to_vec()).map(Part::Rows).map(Ok).boxed();
        let response = Response { schema, parts, on_device: None, progress_source: None, changes: false };
        self.start(python, true, |_| Ok(async { Ok(response) }.boxed()))
    }

    /// Whether it decodes on a GPU of this process.
    fn has_gpu(&self, python: Python<'_>) -> PyResult<bool> {
        guarded(python, || {
            let (connection, _) = self.0.get()?.connection.lock().clone().context(CLOSED)?;
            let Connection::Embedded(coordinator) = &*connection else { return Ok(false) };
            Ok(process::runtime()?.block_on(coordinator.device_worker()).is_ok())
        })
    }

    fn release_gpu_memory(&self, python: Python<'_>) -> PyResult<()> {
        guarded(python, || {
            let (_, gpu) = self.0.get()?.connection.lock().clone().context(CLOSED)?;
            gpu.release_memory()
        })
    }

    /// Stops all its requests. In the child of a fork there is nothing to close.
    fn close(&self, python: Python<'_>) -> PyResult<()> {
        guarded(python, || {
            if let Ok(open) = self.0.get() {
                open.closing.cancel();
                drop(open.connection.lock().take());
            }
            Ok(())
        })
    }
}
