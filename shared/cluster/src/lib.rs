//! How nodes find and reach each other: connections with their credentials, and the registry in etcd.
//! Internal: it may change in any release.

pub mod callers;
pub mod dial;
mod handover;
pub mod listen;
pub mod registry;
pub mod remote;
pub mod resend;
pub mod stores;
pub mod tables_file;
pub mod user;
