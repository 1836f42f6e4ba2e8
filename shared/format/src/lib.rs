//! Parquet's footers, page headers and statistics, and the format of sidecar indexes. It takes bytes and gives data,
//! and does no I/O. Internal: it may change in any release.

pub mod cache;
pub mod calendar;
pub mod footer;
pub mod ids;
pub mod limits;
pub mod page;
pub mod rows;
pub mod sidecar;
pub mod statistics;
mod thrift;
pub mod types;
pub mod value;
