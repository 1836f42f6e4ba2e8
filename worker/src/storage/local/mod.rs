//! Files on local drives.

pub mod access;
pub mod bus_error;
pub mod direct;
pub mod draft;
pub mod file;
pub mod folder;
pub mod lakes;
pub mod mapped;
pub mod mounts;
pub mod orphans;
pub mod pattern;
pub mod sidecar_paths;
pub mod walk;
