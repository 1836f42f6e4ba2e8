//! The ways into the crate: the worker that coordinators call, its Flight service, and the library's page reader.
//!
//! This is where a storage is chosen for the layers below.

pub mod inspect;
pub mod inventory;
mod metrics;
mod on_device;
mod placement;
pub mod reader;
mod replicas;
pub mod service;
pub mod worker;
pub mod write;
