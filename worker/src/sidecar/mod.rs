//! Sidecar indexes: page locations, bounds and membership filters, in a file of their own. `docs/indexes.md` has the
//! format.

mod build;
mod filter;
mod find;
mod format;
mod head;
mod identity;
mod measure;
mod orphans;
mod place;
mod read;
mod shelf;
mod summary;
mod write;

pub use build::index_files;
pub use identity::Identity;
pub use read::OpenSidecar;
pub use shelf::Shelf;
pub use summary::KEPT_BYTES;
