//! What files say about themselves: footers, the places of their pages, bloom filters and sidecars, and the cache of all
//! that. Nothing here reads a page's body to decode it.

pub mod bloom;
pub mod cache;
pub mod leaf;
mod listings;
pub mod locate;
pub mod parquet_file;
pub mod sidecar;
