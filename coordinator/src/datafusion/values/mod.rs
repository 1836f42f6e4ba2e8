//! TODO

pub mod constant;
pub mod grid;
pub mod zones;
