//! How a worker is doing.

use serde::{Deserialize, Serialize};

use crate::stats::Stats;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Health {
    /// One for each pipeline that started with a GPU.
    pub gpus: Vec<GpuHealth>,
    /// Scan requests under way.
    pub scans: u64,
    /// What its scans have read and decoded since it started.
    pub totals: Stats,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuHealth {
    pub ordinal: usize,
    pub name: String,
    /// Whether it has failed, so that the CPU does its work.
    pub lost: bool,
    /// The table data in its cache.
    pub cache_bytes: u64,
}
