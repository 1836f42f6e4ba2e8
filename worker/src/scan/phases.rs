//! Chooses between one phase and two for a scan's GPU tasks.
//!
//! Two phases read fewer pages, at the price of a wait between them. Once the filter is seen to leave nearly
//! every page, tasks read everything at once, and only a sample of them keeps watch. Where it leaves few,
//! tasks take on more rows.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use pagescan_protocol::work::ScanSpec;

/// One phase is chosen when two would have skipped at most one page in this many.
const PAGES_PER_SKIP: u64 = 20;
const TASKS_PER_SAMPLE: usize = 8;
const MAX_WEIGHT: u64 = 4;

/// Whether the output needs a column that the filter does not.
pub fn has_second_phase(spec: &ScanSpec) -> bool {
    spec.filter.is_some() && !spec.output_columns().is_subset(&spec.filter_columns())
}

#[derive(Default)]
pub struct Phases {
    dense: AtomicBool,
    skipped_per_read: AtomicU64,
    tasks: AtomicUsize,
}

impl Phases {
    pub fn new(starts_with_one: bool) -> Self {
        Self { dense: starts_with_one.into(), ..Self::default() }
    }

    pub fn choose_one(&self) -> bool {
        self.dense.load(Relaxed) && self.tasks.fetch_add(1, Relaxed) % TASKS_PER_SAMPLE != TASKS_PER_SAMPLE - 1
    }

    /// How many times its usual rows a task should have, to read the usual amount.
    pub fn max_weight(&self) -> f64 {
        (1 + self.skipped_per_read.load(Relaxed)).min(MAX_WEIGHT) as f64
    }

    /// A task in two phases read and skipped this many pages.
    pub fn observe(&self, read: u64, skipped: u64) {
        self.dense.store(skipped * PAGES_PER_SKIP <= read, Relaxed);
        self.skipped_per_read.store(skipped / read.max(1), Relaxed);
    }
}
