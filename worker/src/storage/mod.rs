//! Bytes at rest.

pub mod coalesce;
pub mod local;
