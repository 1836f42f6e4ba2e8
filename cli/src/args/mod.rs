//! The flags that several commands share, and the settings that they become. A command's own flags are in its file.
//!
//! clap takes a doc comment for help text, so a struct of flags has a plain comment.

pub mod config;
mod connection;
mod credentials;
mod result;
mod scanning;
mod server;
pub mod size;
mod spill;
mod stores;

pub use connection::{ConnectionArgs, ListArgs, RemoteArgs};
pub use credentials::EtcdArgs;
pub use result::{Format, ResultArgs};
pub use scanning::{DecodingArgs, Device, PruningArgs};
pub use server::{LogFormat, QueryLimitArgs, ServerArgs};
pub use stores::StoreArgs;
