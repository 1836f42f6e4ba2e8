//! Results that stay on the GPU. A lane's arrays are checked, and copied to one block that the client then owns.

mod keep;
mod memory;
mod upload;

pub use keep::{Keeper, has_type};
pub use memory::ResultMemory;
