//! Tables over files and folders.

pub mod declared;
pub mod fields;
mod partition_types;
mod partitions;
mod schema;
mod snapshot;
mod spellings;
mod unify;

pub use fields::{dotted_path, field_at, field_name, field_named};
pub use snapshot::{Block, Snapshot, TableFile};

pub use crate::catalog::names::{Catalog, ParquetFactory, open};
pub use crate::catalog::parquet_table::ParquetTable;
pub use crate::catalog::paths::{allow_path, note_quoted_paths};
