//! Loads tokens, certificates and passwords from their files: for a port, for calls to other nodes, and for etcd.

mod access_file;
mod certificate;
mod etcd;
mod flight;
mod secrets;
mod tls;
mod users;

pub use etcd::EtcdSettings;
pub use flight::{Credentials, ServerCredentials};
pub(crate) use secrets::check_mode;
