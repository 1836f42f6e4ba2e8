//! The GPU path. A task is read, decompressed, decoded, filtered and gathered on one lane.

mod aggregate;
mod batch;
mod by_host;
mod candidates;
mod device;
mod health;
mod launches;
mod layout;
mod levels;
mod output;
mod pack;
mod program;
mod resident;
mod route;
mod run;
mod shape;
mod summarize;
mod terms;

pub use device::{Gpu, Seat};
pub use layout::{Purpose, element_bytes};
pub use output::{DeviceArray, DeviceList};
use pagescan_kernels::abi::Fault;
pub use program::Programs;
pub use route::{Route, route};
pub use run::{Work, run, run_to_device};
pub use summarize::summarize;

use crate::{Error, ErrorKind, Result};

/// Why a task did not finish on the GPU.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// Fewer rows may fit.
    PoolFull,
    /// It may yet work, with every page unpacked by the host.
    NeedsHost,
    /// Only the CPU can do it, for this reason.
    NeedsCpu(String),
    /// A kernel's verdict on the page with this tag, before the page has been named.
    Refused(u32, Fault),
}

impl Stop {
    /// Why the CPU should take over, or the error if it would not help.
    pub fn into_cpu_reason(self) -> Result<String> {
        match self {
            Stop::Failed(error) => Err(error),
            Stop::PoolFull => Ok("page larger than the GPU memory pool allows".to_owned()),
            Stop::NeedsHost => Ok(Fault::NeedsHost.to_string()),
            Stop::NeedsCpu(reason) => Ok(reason),
            Stop::Refused(_, fault) => Err(Error::damaged(fault)),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Failed(error)
    }
}

impl From<pagescan_kernels::Error> for Stop {
    fn from(error: pagescan_kernels::Error) -> Self {
        use pagescan_kernels::Error::{Missing, PoolFull, Refused};
        match error {
            PoolFull => Stop::PoolFull,
            Missing(..) => Stop::NeedsCpu(error.to_string()),
            Refused { fault: Fault::Overflow, .. } => Stop::NeedsCpu(Fault::Overflow.to_string()),
            Refused { fault: Fault::NeedsHost, .. } => Stop::NeedsHost,
            Refused { tag, fault } => Stop::Refused(tag, fault),
            other => Stop::Failed(Error::new(ErrorKind::Device, other)),
        }
    }
}
