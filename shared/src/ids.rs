//! Small names for queries, and for places in a Parquet file.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Names a query on every node. It is written as 16 hexadecimal digits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct QueryId(pub u64);

impl fmt::Display for QueryId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for QueryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        number.map(Self).ok_or_else(|| Error::invalid("a query's id is 16 hexadecimal digits"))
    }
}

impl From<QueryId> for String {
    fn from(id: QueryId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for QueryId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

macro_rules! ordinal {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

ordinal! {
    /// A data page's ordinal within its column chunk. The dictionary page has none.
    PageId
}
ordinal! {
    /// A row group's ordinal within its file.
    RowGroupId
}
ordinal! {
    /// A leaf column's ordinal within its file.
    LeafId
}

/// A column chunk within its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ChunkId {
    pub row_group: RowGroupId,
    pub leaf: LeafId,
}

/// Bytes of a file. `offset + length` never overflows, since both come from non-negative `i64`s.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByteRange {
    pub offset: u64,
    pub length: u64,
}

impl ByteRange {
    /// `None` if either number, as Parquet stores it, is negative.
    pub fn from_stored(offset: i64, length: i64) -> Option<Self> {
        Some(Self { offset: offset.try_into().ok()?, length: length.try_into().ok()? })
    }

    pub fn end(self) -> u64 {
        self.offset + self.length
    }
}
