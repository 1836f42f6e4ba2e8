//! What every pruning step shares, on the coordinator and on workers. Only what is proved not to match is pruned.

mod outcomes;
mod predicate;

pub use outcomes::Outcomes;
pub use predicate::{Predicate, Term};
