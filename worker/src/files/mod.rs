//! Local files: finding them, reading them, and remembering their metadata.

pub mod bloom;
mod direct;
pub mod folder;
pub mod locate;
pub mod open;
pub mod parquet_file;
pub mod store;
mod streaming;
