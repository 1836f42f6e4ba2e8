//! Builds and walks the parser's syntax trees, for whatever rewrites a statement before it is planned.

pub mod build;
pub mod walk;
