//! Local files: finding them, reading them, and remembering their metadata.

pub mod bloom;
mod bus_error;
mod direct;
pub mod folder;
mod lakes;
pub mod locate;
mod mapped;
mod mounts;
pub mod open;
pub mod parquet_file;
mod pattern;
pub mod store;
mod walk;
