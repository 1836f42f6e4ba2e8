//! Fragments: subtrees of the engine's plan that a worker runs on its GPU.
//!
//! [`translate`] turns operators into a fragment, with [`totals`] for aggregates and [`expressions`] and [`functions`] for
//! the rest. [`place`] finds the subtrees, and covers each with [`on_gpu`] or, in a stage, with [`in_stage`]. Both make an
//! [`attempt`], and run the subtree itself if the worker declines. [`on_cpu`] marks what stays with the engine, and
//! [`inputs`] collects such rows for a fragment above. [`on_device`] runs a whole plan whose result is to stay on the GPU.

mod attempt;
mod expressions;
mod functions;
mod in_stage;
mod inputs;
mod on_cpu;
pub mod on_device;
mod on_gpu;
mod place;
mod scans;
mod totals;
mod translate;

pub use self::on_gpu::OnGpu;
pub use self::place::{Site, place_fragments};
