//! TODO

pub mod names;
pub mod parquet_table;
pub mod paths;
pub mod statement;
