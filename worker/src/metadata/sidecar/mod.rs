//! Finds a file's sidecar, decides whether it still fits the file, and reads its parts. `pagescan_format::sidecar` has
//! the format, and `index` builds sidecars.

pub mod cache;
pub mod identity;
pub mod open;
pub mod version;
