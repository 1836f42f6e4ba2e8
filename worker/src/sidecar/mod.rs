//! Sidecar indexes: page locations, bounds and membership filters, in a file of their own. `docs/indexes.md` has the
//! format.

mod build;
mod filter;
mod format;
mod measure;
mod place;
mod read;
mod shelf;
mod summary;
mod write;

pub use build::index_files;
pub use format::Identity;
pub use read::OpenSidecar;
pub use shelf::Shelf;
pub use summary::KEPT_BYTES;
