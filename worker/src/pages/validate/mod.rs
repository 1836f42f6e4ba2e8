//! Checks of a decompressed page's levels and values, for damage that the `parquet` crate would take on trust.

pub mod delta;
pub mod int96;
pub mod levels;
