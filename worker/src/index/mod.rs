//! Sidecar indexes: page locations, bounds and membership filters, in a file of their own. `docs/indexes.md` has the
//! format.

mod build;
pub mod claim;
pub mod filter;
pub mod format;
pub mod measure;
mod summary;

pub use build::index_files;
pub use summary::KEPT_BYTES;

pub use crate::metadata::sidecar::cache::Shelf;
pub use crate::metadata::sidecar::identity::Identity;
pub use crate::metadata::sidecar::open::OpenSidecar;
