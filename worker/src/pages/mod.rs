//! From page ids to their bytes, in host or device memory.

pub mod codec;
pub mod decompress;
mod load;
pub mod numbering;
pub mod snappy;
pub mod validate;

pub use load::{Destination, Host, LoadedChunk, LoadedPage, Loader};

pub use crate::storage::coalesce::coalesce;
