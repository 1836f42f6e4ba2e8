//! TODO

pub mod build;
pub mod walk;
