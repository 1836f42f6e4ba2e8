//! Wires a coordinator and workers together, as a server or inside another program.
//! Internal: it may change in any release.
//!
//! It takes plain settings, parses no arguments and prints nothing. [`roles`] has the three servers, and
//! [`local::embedded`] the coordinator of a program that opens no port.
//!
//! Imports run one way: `display`, `credentials`, `local` → `node` → `http` → `roles`.

pub mod credentials;
pub mod display;
mod http;
pub mod local;
pub mod node;
pub mod roles;
