//! `CREATE INDEX`: each worker writes sidecars for its own copies of a table's files.

mod exec;
pub mod table;

pub use exec::{IndexExec, Progress};

pub use crate::sql::create_index::plan;
