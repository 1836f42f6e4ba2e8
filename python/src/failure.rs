//! Every failure becomes a `pagescan.Error`, a panic too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;
use pyo3::prelude::*;

pyo3::create_exception!(pagescan, Error, pyo3::exceptions::PyException, "Any failure of pagescan's.");

/// Runs `work` while Python's other threads go on.
pub fn guarded<T: Send>(python: Python<'_>, work: impl FnOnce() -> anyhow::Result<T> + Send) -> PyResult<T> {
    let outcome = python.detach(|| catch_unwind(AssertUnwindSafe(work)));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("pagescan has a fault, which standard error describes")));
    outcome.map_err(|error| Error::new_err(format!("{error:#}")))
}
