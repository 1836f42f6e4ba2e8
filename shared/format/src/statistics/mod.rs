//! What statistics and bloom filters prove about a column's values.

pub mod bloom;
mod bounds;
mod writers;
mod zone;

pub use bounds::LeafBounds;
pub use zone::{Absent, Interval, Zone};
