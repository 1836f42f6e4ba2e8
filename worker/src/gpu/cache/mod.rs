//! Keeps columns on the GPU between queries, packed into tiles. It holds table data and nothing else.
//!
//! What it keeps is one column of one [segment](crate::task::segments), under a [`Key`] that names the file's version.
//! So nothing is ever invalidated: a changed file has other keys, and its old entries age until they are evicted.
//!
//! `store` decides what is admitted and evicted, and `slabs` has the memory. `gpu/fill.rs` packs new entries.

mod key;
mod slabs;
mod store;

pub use key::Key;
pub use store::{Cache, Claim, Packed, Visit};
