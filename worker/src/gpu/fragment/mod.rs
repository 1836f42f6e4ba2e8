//! The GPU's operators. A fragment is cut into stages, each of which fills one table in the GPU's memory.
//!
//! ```text
//! stage 0   scan of shops ──▶ filter ─────────────────────▶ table 0, with an index
//! stage 1   scan of sales ──▶ filter ──▶ probe table 0 ───▶ table 1, of groups
//! stage 2   table 1 ────────▶ filter ─────────────────────▶ table 2, sorted
//! ```
//!
//! Each line is a flow, and runs as one generated kernel. `planner` makes them, `generate` and `sinks` write their code,
//! `room` sizes the `target` that they write to, and `launcher` launches them. `crate::fragment` feeds them their rows.

mod download;
mod generate;
mod index;
mod keep;
mod launcher;
mod layout;
mod plan;
mod planner;
mod room;
mod sinks;
mod sort;
mod table;
mod target;
mod upload;

pub use download::{batches, values};
pub use generate::{Kernel, Rows};
pub use index::index;
pub use keep::{can_keep, keep};
pub use launcher::Launcher;
pub use plan::{Emits, Flow, Plan, Probe, Sink, Source, Stage, Step};
pub use room::{Load, Room};
pub use sort::sort;
pub use table::Table;
pub use target::{Outcome, Target};
pub use upload::upload;
