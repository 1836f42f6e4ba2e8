//! The exact values of constants, and where they lie among the values of a type.

pub mod constant;
pub mod grid;
pub mod zones;
