//! What a cluster keeps in etcd: its workers, their data folders, its tables and their file lists.
//! `docs/cluster.md` has the format.

#[cfg(feature = "etcd")]
mod etcd;
mod forget;
mod joining;
mod lease;
mod lists;
mod mirror;
mod parts;
mod pending;
mod records;
mod restarts;
mod store;

#[cfg(feature = "etcd")]
pub use etcd::Etcd;
/// For tests. As a dependency of their own it would make them all need `protoc`.
#[cfg(feature = "etcd")]
pub use etcd_client;
pub use forget::{Copies, Loss};
pub use joining::Presence;
pub use lease::Membership;
pub use lists::{Found, OUTLINE, Paths, TOP_FILES, may_lie_under};
pub use mirror::{Changes, Registry};
pub use records::{DeclaredColumn, Definition, Folder, State, WorkerRecord};
pub use restarts::Revision;
pub use store::Store;
