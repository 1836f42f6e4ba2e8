//! Counts what the engine itself does not count against `--engine-memory`: the values that functions build, the rows
//! that windows keep, and tables in memory. Memory is reserved before it is taken.

mod bytes;
mod call;
mod concat;
mod functions;
mod growth;
mod joins;
mod operators;
pub mod reservations;
mod tables;
mod tap;
pub mod window_aggregates;
pub mod window_values;
mod windows;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;

pub use self::operators::{guard, reserve_for_sending};
pub use self::tables::{Tables, gather};
use crate::datafusion::rules::Rules;

/// Call it when all other functions are in place.
pub fn register(state: SessionState) -> Result<SessionState> {
    functions::register(window_aggregates::register(window_values::register(concat::register(state)?)?)?)
}

/// Call it when all other analyzer rules are in place.
pub fn add_rules(rules: &mut Rules) {
    rules.analyzer.push(Arc::new(functions::RULE));
}
