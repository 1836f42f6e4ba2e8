//! TODO

pub mod bloom_filters;
pub mod pages;
pub mod row_groups;
