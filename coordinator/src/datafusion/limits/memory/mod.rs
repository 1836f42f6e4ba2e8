//! Counts what the engine itself does not count against `--engine-memory`: the values that functions build, the rows
//! that windows keep, and tables in memory. Memory is reserved before it is taken.

mod bytes;
mod call;
mod concat;
mod functions;
mod growth;
mod joins;
mod nested_loops;
mod operators;
mod reservations;
mod tables;
mod window_aggregates;
mod window_values;
mod windows;

use datafusion::common::Result;
use datafusion::execution::SessionState;

pub use self::bytes::of_batch as batch_bytes;
pub use self::functions::{bind, is_unbounded};
pub use self::joins::unguarded;
pub use self::operators::{guard, reserve_for_sending};
pub use self::tables::{Tables, bytes_of as table_bytes, gather, keep};

/// Call it when all other functions are in place.
pub fn register(state: SessionState) -> Result<SessionState> {
    functions::register(window_aggregates::register(window_values::register(concat::register(state)?)?)?)
}
