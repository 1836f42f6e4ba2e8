//! The plan of `CREATE INDEX`: each worker writes sidecars for its own copies of a table's files.

mod exec;
mod table;

pub use self::exec::{IndexExec, Progress};
pub use self::table::IndexTable;
