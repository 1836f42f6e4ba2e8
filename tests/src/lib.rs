//! Data and Parquet files for pagescan's tests.

pub mod by_hand;
pub mod data;
pub mod files;
pub mod footer;
pub mod random;
