//! From a task's pages to arrays on the device: upload, decompression, levels and values.

pub mod candidates;
pub mod decoder;
pub mod host_decompress;
pub mod launches;
pub mod levels;
pub mod output;
pub mod pack;
pub mod resident;
