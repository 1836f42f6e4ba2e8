//! `CREATE INDEX`: each worker writes sidecars for its own copies of a table's files.

mod exec;
mod statement;
mod table;

pub use exec::{IndexExec, Progress};
pub use statement::plan;
