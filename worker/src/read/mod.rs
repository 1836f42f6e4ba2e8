//! From page ids to their bytes, in host or device memory.

mod load;
mod plan;

pub use load::{Destination, Host, LoadedChunk, LoadedPage, Loader};
pub use plan::coalesce;
