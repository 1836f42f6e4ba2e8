//! The ways in which a task can end early on the GPU.

use pagescan_kernels::abi::Fault;

use crate::task::CpuReason;
use crate::{Error, ErrorKind, Result};

/// Why a task did not finish on the GPU.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// Fewer rows may fit.
    PoolFull,
    /// It may yet work, with every page decompressed by the host.
    NeedsHost,
    /// It has claimed columns for the cache, and starts again once they are there.
    FillCache,
    /// Only the CPU can do it, for this reason.
    NeedsCpu(CpuReason),
    /// A kernel's verdict on the page with this tag, before the page has been named.
    Refused(u32, Fault),
}

impl Stop {
    /// Why the CPU should take over, or the error if it would not help.
    pub fn into_cpu_reason(self) -> Result<CpuReason> {
        match self {
            Stop::Failed(error) => Err(error),
            Stop::PoolFull => Ok(CpuReason::PageTooLarge),
            Stop::NeedsHost => Ok(CpuReason::Kernel(Fault::NeedsHost)),
            Stop::FillCache => Err(Error::internal("a task stopped for the cache, and was not started again")),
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
            Missing(..) => Stop::NeedsCpu(CpuReason::MissingKernel(error.to_string())),
            Refused { fault: Fault::Overflow, .. } => Stop::NeedsCpu(CpuReason::Kernel(Fault::Overflow)),
            Refused { fault: Fault::NeedsHost, .. } => Stop::NeedsHost,
            Refused { tag, fault } => Stop::Refused(tag, fault),
            other => Stop::Failed(Error::new(ErrorKind::Device, other)),
        }
    }
}
