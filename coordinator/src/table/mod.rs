//! Tables over files and folders.

mod catalog;
mod columns;
mod partitions;
mod provider;
mod schema;
mod snapshot;

pub use catalog::{Catalog, ParquetFactory};
pub use provider::ParquetTable;
pub use snapshot::{Block, Snapshot, TableFile};
