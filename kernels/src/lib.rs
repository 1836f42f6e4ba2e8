//! pagescan's CUDA kernels and their launchers. Internal: it may change in any release.
//!
//! A [`Device`] holds compiled kernels, and each [`Lane`] of it runs one batch of work at a time.
//!
//! Imports run one way: `abi` → `error`, `source` → `runtime` → `launch`.

pub mod abi;
mod error;
mod launch;
mod runtime;
pub mod source;
#[cfg(feature = "emulator")]
pub mod testing;

pub use error::{Error, Result};
pub use launch::arrays::Extremes;
pub use launch::codecs::Codec;
pub use launch::encodings::PageEncoding;
pub use launch::operators::MAX_BLOCKS;
pub use launch::tiles::{Decoded, Measured, planes_for};
pub use runtime::backend::DirectFile;
pub use runtime::device::{Device, DeviceBuffer, QueryKernel, Yielding};
pub use runtime::driver::{GpuInfo, driver_version, gpus};
#[cfg(feature = "emulator")]
pub use runtime::emulator;
pub use runtime::lane::{HostBytes, Lane, LaneMemory};
pub use runtime::libraries::find_wheels_in;
pub use runtime::queue::{Timing, WaitClock};
pub use runtime::{cufile, nvrtc, resources};
