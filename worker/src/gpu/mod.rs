//! The GPU path. A task is read, decompressed, decoded, filtered and gathered on one lane.

pub mod decode;
mod device;
pub mod plan;
pub mod query;
mod run;
mod summarize;
pub mod watchdog;

pub use decode::output::{DeviceArray, DeviceList};
pub use device::{Gpu, Seat};
use pagescan_kernels::abi::Fault;
pub use plan::layout::{Purpose, element_bytes};
pub use plan::route::{Route, route};
pub use query::program::Programs;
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
