//! Scans units whose columns are cached, straight from their tiles. One launch covers any number of units, and none is
//! bound to its pages.
//!
//! Nothing here reports an error to the user. Whatever stops it, the units are scanned as ordinary tasks instead.

mod aggregate;
mod rows;
mod unit;

pub use aggregate::aggregate;
pub use rows::{Selected, gather, select};
pub use unit::{CachedUnit, Cover, Survey, UnitTiles};
