//! What a file may not exceed. Each limit is far above what writers make.

use pagescan_error::Error;

pub const FOOTER_BYTES: u64 = 512 << 20;
/// Fields of the schema, row groups, or anything else that a footer lists.
pub const FOOTER_LIST: u64 = 1 << 20;
/// Groups and their leaf, below the root. Arrow's messages cannot hold much more.
pub const SCHEMA_DEPTH: u64 = 60;
/// Stored, decompressed, or with shared prefixes spelt out.
pub const PAGE_BYTES: u64 = 3 << 29;
pub const PAGE_VALUES: u64 = 1 << 28;
/// The values in those of a chunk's pages that are read together, each at its type's width.
pub const DECODED_BYTES: u64 = 8 << 30;

pub fn check(what: &str, amount: u64, limit: u64) -> Result<(), Error> {
    if amount <= limit {
        Ok(())
    } else {
        Err(Error::unsupported(format!("{what} is {amount}, and the limit is {limit}")))
    }
}
