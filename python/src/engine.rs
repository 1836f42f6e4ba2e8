//! A connection, to the engine in this process or to a server.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Context;
use pagescan_cli::{Connection, Request};
use pagescan_coordinator::Given;
use pagescan_protocol::flight::calls::page_ticket;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio_util::sync::CancellationToken;

use crate::capsules::Rows;
use crate::failure::guarded;
use crate::process::{self, Own};
use crate::run::{CLOSED, Run};

struct Open {
    connection: Mutex<Option<Arc<Connection>>>,
    closing: CancellationToken,
}

#[pyclass(frozen, module = "pagescan._native")]
pub struct Engine(Own<Open>);

impl Engine {
    fn start(
        &self,
        python: Python<'_>,
        request: impl FnOnce(&Connection) -> anyhow::Result<Request> + Send,
    ) -> PyResult<Run> {
        guarded(python, || {
            let open = self.0.get()?;
            let connection = open.connection.lock().clone().context(CLOSED)?;
            Run::start(request(&connection)?, open.closing.clone())
        })
    }
}

#[pymethods]
impl Engine {
    /// `flags` are those of `pagescan query`.
    #[new]
    fn new(python: Python<'_>, flags: Vec<OsString>, token: Option<String>, is_embedded: bool) -> PyResult<Self> {
        guarded(python, || {
            is_embedded.then(process::claim_engine).transpose()?;
            let _runtime = process::runtime()?.enter();
            let connection = Mutex::new(Some(Arc::new(Connection::from_flags(&flags, token)?)));
            Ok(Self(Own::new(Open { connection, closing: CancellationToken::new() })))
        })
    }

    fn sql(
        &self,
        python: Python<'_>,
        sql: String,
        values: Option<Py<Rows>>,
        frames: Vec<(String, Py<Rows>)>,
    ) -> PyResult<Run> {
        let frames = frames.into_iter().map(|(name, rows)| (name, rows.get().0.clone())).collect();
        let given = Given { values: values.map(|rows| rows.get().0.clone()), frames, memory: None };
        self.start(python, |connection| Ok(connection.given(sql, given)))
    }

    fn job(&self, python: Python<'_>, json: String) -> PyResult<Run> {
        self.start(python, |connection| Ok(connection.job(json)))
    }

    fn pages(&self, python: Python<'_>, json: String) -> PyResult<Run> {
        self.start(python, |connection| Ok(connection.pages(page_ticket(json.as_bytes())?)))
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
