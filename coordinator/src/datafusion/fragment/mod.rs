//! Fragments: subtrees of the engine's plan that a worker runs on its GPU.
//!
//! [`translate`] turns operators into a fragment, with [`totals`] for aggregates and [`expressions`] and [`functions`] for the rest.
//! [`exec`] is the operator that runs it, and that runs the subtree instead if the worker declines. [`on_cpu`] marks what
//! stays with the engine, and [`inputs`] collects such rows for a fragment above.

mod exec;
mod expressions;
mod functions;
mod inputs;
mod on_cpu;
mod totals;
mod translate;

pub use self::exec::{OnGpu, is_taken};
pub use self::expressions::Unfit;
pub use self::on_cpu::OnCpu;
pub use self::translate::{Arrival, Translation};
