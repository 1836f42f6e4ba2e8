//! Makes requests of a coordinator, in this process or on a server, and hands their results to `output`.

pub mod connection;
pub mod prompt;
pub mod remote;
pub mod response;
