//! The tables and Parquet files that pagescan's tests and benchmarks share. Nearly all are generated from seeds.
//! `fixtures/` has the few that must stay byte for byte as an earlier release wrote them.

pub mod by_hand;
pub mod encrypted;
pub mod files;
pub mod footer;
pub mod random;
pub mod tables;
