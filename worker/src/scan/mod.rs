//! Runs a scan.

pub mod compiled;
pub mod dictionary;
pub mod phases;
pub mod pipeline;
pub mod run;
