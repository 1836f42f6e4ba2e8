//! The pages of a column chunk: their headers, where they lie, and the bounds of their values.

pub mod chunk;
pub mod header;
pub mod index;
pub mod map;
