//! What every plan runs with, on a coordinator or in a worker's stage: memory pools, cancellation, its query's id, and
//! errors that pass through DataFusion. Nothing here knows of tables or plans.

pub mod errors;
mod memory;
pub mod query_id;
pub mod stop;

pub use self::memory::Runtime;
