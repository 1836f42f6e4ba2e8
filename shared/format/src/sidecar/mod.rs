//! The sidecar index, which `docs/indexes.md` specifies.

pub mod hash;
