//! The three kinds of server, a file for each. A role's `run` returns once the process has been told to stop.

pub mod coordinator;
mod drain;
pub mod serve;
pub mod worker;
