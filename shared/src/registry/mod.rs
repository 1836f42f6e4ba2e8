//! What a cluster keeps in etcd: its workers, their data folders, its tables and their file lists.
//! `docs/cluster.md` has the format.

#[cfg(feature = "etcd")]
mod etcd;
mod lease;
mod lists;
mod mirror;
mod records;
mod store;

#[cfg(feature = "etcd")]
pub use etcd::Etcd;
/// For tests. As a dependency of their own it would make them all need `protoc`.
#[cfg(feature = "etcd")]
pub use etcd_client;
pub use lease::Membership;
pub use lists::Paths;
pub use mirror::{Changes, Registry};
pub use records::{DeclaredColumn, Definition, Folder, State, WorkerRecord};
pub use store::Store;
