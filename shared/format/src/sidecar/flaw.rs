//! Why a sidecar cannot be used.

use pagescan_error::{Error, ErrorKind};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Flaw {
    #[error("it is stale, since the file has changed")]
    Stale,
    #[error("it is damaged")]
    Damaged,
    #[error("its format {0} is from a newer pagescan")]
    Newer(u32),
    #[error("it cannot be read ({0})")]
    Unreadable(String),
}

impl From<Error> for Flaw {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Damaged { Flaw::Damaged } else { Flaw::Unreadable(error.to_string()) }
    }
}
