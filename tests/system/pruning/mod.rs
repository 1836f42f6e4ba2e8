//! Each pruning step skips what it can, and never a row that the query wants.

mod bloom_filters;
mod bounds;
mod casts;
mod dictionaries;
mod dynamic_filters;
mod random_tables;
mod untrusted_bounds;
