//! Keeps any one statement from taking the server down. `docs/limits.md` states every limit.
//!
//! A thread cannot be stopped from outside, and a failed allocation or an overflowed stack ends the process. So the
//! engine gets only steps whose cost is bounded, and is asked between them whether to go on:
//!
//! ```text
//! text -> tokens -> syntax tree -> logical plan -> physical plan -> batches
//!         tokens    dialect        plans           inlined          memory
//!                   syntax         types
//! ```
//!
//! [`budget`] has a statement's allowance of time and size, and `rules/checkpoints.rs` consults it around each rule.

pub mod budget;
mod dialect;
pub mod inlined;
pub mod memory;
pub mod plans;
mod syntax;
pub mod threads;
mod tokens;
mod types;

use std::fmt::Display;

use datafusion::error::DataFusionError;
use pagescan_error::Error;

pub use self::budget::{allow_for_chain, allow_for_source, allow_for_table, checkpoint};
pub use self::plans::{check_plan, watch_sql_planner};
pub use self::syntax::parse;
pub use self::tokens::admit;
use crate::runtime::errors::to_engine;

/// The longest statement or job.
pub const REQUEST_BYTES: usize = 16 << 20;
/// A chain of operators becomes a tree as deep as it is long, and the planner's time grows with its square.
pub const MAX_CHAINED: usize = 2000;
/// Brackets within brackets, types within types, and stored views within stored views.
const MAX_NESTED: usize = 100;

fn too_long_a_chain() -> String {
    format!("the statement chains over {MAX_CHAINED} operators; an IN list can be far longer")
}

pub fn refusal(why: impl Display) -> DataFusionError {
    to_engine(Error::invalid(why))
}
