//! Describes a file down to its pages, for `pagescan inspect` and the page-map action.

mod describe;
mod fit;
mod report;

pub use describe::{FileReport, inspect, report};
pub use fit::Fit;
pub use report::{ChunkReport, PageReport};
