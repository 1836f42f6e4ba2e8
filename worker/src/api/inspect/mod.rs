//! Describes a file down to its pages, for `pagescan inspect` and the page-map action.

pub mod describe;
pub mod fit;
