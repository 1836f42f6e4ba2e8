//! The GPU path. A task's pages are uploaded, decompressed, decoded, filtered and gathered on one lane.
//!
//! Each part uses only those before it: `plan`, `decode`, `query`, and `run`, which takes a task through them. What the
//! GPU cannot do goes to `cpu`.

mod decode;
mod device;
mod plan;
mod query;
mod run;
mod stop;
mod summarize;
mod watchdog;

pub use decode::output::{DeviceArray, DeviceList};
pub use device::{Gpu, LanePermit};
pub use plan::layout::{Purpose, element_bytes};
pub use plan::route::route;
pub use query::program::Programs;
pub use run::{Work, run, run_to_device};
pub use summarize::summarize;
