//! Tables over files and folders.

mod catalog;
mod columns;
mod partitions;
mod provider;
mod schema;
mod snapshot;
pub mod stored;

pub use catalog::{Catalog, ParquetFactory, open};
pub use columns::{field_at, field_name};
pub use provider::ParquetTable;
pub use snapshot::{Block, Snapshot, TableFile};
