//! Names for places in a Parquet file.

use std::fmt;

use serde::{Deserialize, Serialize};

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

        impl From<$name> for u32 {
            fn from(id: $name) -> Self {
                id.0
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
