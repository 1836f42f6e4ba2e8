//! The calls and results of this crate as Arrow Flight messages.

pub mod calls;
pub mod ipc;
pub mod parts;
