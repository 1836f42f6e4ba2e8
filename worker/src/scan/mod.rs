//! Runs a scan request on a pipeline: chooses its device, cuts it into tasks, and yields their results in order.
//!
//! `run` takes a request through those steps, with `cached` for the units that the GPU cache holds. `steps` runs the
//! resulting tasks side by side, and `execute` runs one. What `--device auto` chooses is decided in `device_choice`.

mod cached;
pub mod compiled_scan;
pub mod device_choice;
mod dictionary;
mod execute;
mod page_read;
mod phases;
mod pipeline;
mod reads;
mod run;
pub mod size;
mod steps;

pub use page_read::PageRead;
pub use pipeline::{Pipeline, no_gpu};
pub use run::{run, run_into};
