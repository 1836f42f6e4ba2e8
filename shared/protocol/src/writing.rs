//! How a coordinator has a worker store the result of `COPY`.

use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteTarget {
    /// A path or a URL, as the statement has it.
    pub location: String,
    pub is_folder: bool,
    pub may_overwrite: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WriteStep {
    /// The next bytes of a file. Its name is a path within the folder, or is empty if the target is one file.
    Append { name: String, bytes: Bytes, is_last: bool },
    /// Every file has had its last bytes.
    Publish,
}

/// If they end before [`WriteStep::Publish`], all that was written is discarded.
pub type WriteSteps = BoxStream<'static, WriteStep>;
