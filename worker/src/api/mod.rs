//! The ways into the crate: the worker that coordinators call, its Flight service, and the library's page reader.

pub mod inspect;
pub mod inventory;
pub mod metrics;
pub mod reader;
pub mod replicas;
pub mod service;
pub mod worker;
