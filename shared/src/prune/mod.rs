//! What every pruning step shares, on the coordinator and on workers. Only what is proved not to match is pruned.

pub mod bloom;
mod bounds;
mod outcomes;
mod predicate;
mod writers;
mod zone;

pub use bounds::LeafBounds;
pub use outcomes::Outcomes;
pub use predicate::{Predicate, Term};
pub use zone::{Absent, Interval, Zone};
