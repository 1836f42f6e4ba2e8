//! The sidecar index, which `docs/indexes.md` specifies. The stored types here are the format, so they are not shared with
//! other code, whose changes would alter it.
//!
//! ```text
//! head | record, filter | record, filter | ... | entry | entry | ...
//!        a pair for each column chunk            the directory, which says where each pair lies
//! ```

pub mod bounds;
pub mod directory;
pub mod encoder;
pub mod filter;
pub mod flaw;
pub mod hash;
pub mod head;
pub mod kind;
pub mod record;
pub mod seal;
