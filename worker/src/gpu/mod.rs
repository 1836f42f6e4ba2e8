//! The GPU path. A task's pages are uploaded, decompressed, decoded, filtered and gathered on one lane.
//!
//! Each part uses only those before it: `plan`, `cache`, `decode`, `query`, `fill`, and `run`, which takes a task through
//! them. `tiles` scans what is cached without any task, and `fragment` has the operators. `results` keeps rows on the
//! GPU for a client. Both take their memory from a `heap`. What the GPU cannot do goes to `cpu`.

pub mod cache;
mod decode;
mod device;
mod fill;
pub mod fragment;
mod heap;
mod lanes;
mod plan;
mod query;
mod results;
mod run;
mod sharing;
mod stop;
mod summarize;
pub mod tiles;
mod watchdog;

pub use decode::decoder::DeviceColumn;
pub use decode::output::{DeviceArray, DeviceList};
pub use decode::tile_table::Work as TileWork;
pub use device::{Gpu, LanePermit};
pub use heap::Heap;
pub use plan::layout::{Purpose, element_bytes};
pub use plan::route::route;
pub use query::facts::Facts;
pub use query::program::{Programs, TileKernel};
pub use results::Keeper;
pub use run::{Consumer, Work, can_keep, run, run_and_keep, run_to_device};
pub use stop::Stop;
pub use summarize::summarize;
