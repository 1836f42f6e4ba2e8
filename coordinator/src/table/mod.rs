//! Tables over files and folders.

mod catalog;
mod columns;
mod declared;
mod partition_types;
mod partitions;
mod paths;
mod provider;
mod schema;
mod snapshot;
mod spellings;
pub mod stored;
mod unify;

pub use catalog::{Catalog, ParquetFactory, open};
pub use columns::{dotted_path, field_at, field_name, field_named};
pub use paths::{allow_path, note_quoted_paths};
pub use provider::ParquetTable;
pub use snapshot::{Block, Snapshot, TableFile};
