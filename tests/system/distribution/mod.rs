//! Several workers give the answer that one would, with each row once, through slow workers and broken streams.

mod retries;
mod scheduling;
mod stages;
mod tpch;
mod waves;
