//! Local files: finding them, reading them, and remembering their metadata.

pub mod bloom;
mod bus_error;
mod direct;
pub mod folder;
pub mod locate;
mod mapped;
pub mod open;
pub mod parquet_file;
pub mod store;
