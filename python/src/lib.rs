//! `pagescan._native`, which starts requests and hands over their batches. All that users see is in `python/pagescan/`.
//!
//! No call waits while it holds Python's lock, and none waits for long, so Python itself hears Ctrl-C.

mod capsules;
mod device;
mod engine;
mod failure;
mod forward;
mod gpu;
mod process;
mod run;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `pagescan` program, and ends the process.
#[pyfunction]
fn main(arguments: Vec<OsString>) {
    // SAFETY: only the wheel's command calls this, which starts no thread.
    unsafe { pagescan_cli::main(arguments) }
}

#[pyfunction]
fn find_wheels_in(sites: Vec<PathBuf>) {
    pagescan_kernels::find_wheels_in(sites);
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    pagescan_server::local::process::silence_caught_panics();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<failure::Error>())?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(find_wheels_in, module)?)?;
    module.add_function(wrap_pyfunction!(device::leave_gpu_memory, module)?)?;
    module.add_class::<device::OnDevice>()?;
    module.add_class::<capsules::Batch>()?;
    module.add_class::<capsules::Rows>()?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<run::Run>()
}
