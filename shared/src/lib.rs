//! What pagescan's coordinator and workers both speak. Internal: it may change in any release.

pub mod cache;
pub mod calendar;
pub mod condition;
pub mod dial;
pub mod error;
pub mod expr;
mod expr_display;
pub mod footer;
mod footer_fields;
pub mod footer_outline;
pub mod footer_schema;
pub mod holder;
pub mod ids;
pub mod ipc;
pub mod like;
pub mod limits;
pub mod listen;
pub mod load;
pub mod names;
pub mod page_header;
pub mod page_index;
pub mod page_map;
pub mod protocol;
pub mod prune;
pub mod reads;
pub mod registry;
pub mod remote;
pub mod rows;
pub mod sidecar;
pub mod stats;
mod thrift;
pub mod types;
pub mod value;
pub mod work;

pub use error::{Error, ErrorKind, Result};
