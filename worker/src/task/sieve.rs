//! A request's key filters, and the order in which its slices try them and the scan's own filter.
//!
//! The test that last passed the fewest rows goes first. A key filter that passed nearly all is left out, except by a
//! sample of the slices, since other rows may fare differently.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::keys::KeyFilter;
use pagescan_protocol::work::ScanSpec;

use crate::{Result, Stats};

/// Shares of rows are counted in these parts.
const WHOLE: u64 = 1000;
/// A key filter that passes more costs about what it saves.
const MAX_PASSED: u64 = 750;
const SLICES_PER_SAMPLE: usize = 8;

#[derive(Clone, Copy)]
pub enum Test<'a> {
    Filter(&'a Expr),
    /// With its position among the request's.
    Keys(usize, &'a KeyFilter),
}

impl Test<'_> {
    pub fn columns(self) -> BTreeSet<usize> {
        match self {
            Test::Filter(filter) => filter.columns(),
            Test::Keys(_, filter) => [filter.column].into(),
        }
    }
}

#[derive(Default)]
pub struct Sieve {
    /// Each with the share of the rows that it last passed.
    keys: Vec<(KeyFilter, AtomicU64)>,
    passed_by_filter: AtomicU64,
    slices: AtomicUsize,
}

impl Sieve {
    pub fn new(spec: &ScanSpec, filters: Vec<KeyFilter>) -> Self {
        let usable = filters.into_iter().filter(|filter| spec.output_position(filter.column).is_some());
        Self { keys: usable.map(|filter| (filter, 0.into())).collect(), ..Self::default() }
    }

    /// What the next slice should apply, in order.
    pub fn tests<'a>(&'a self, spec: &'a ScanSpec) -> Vec<Test<'a>> {
        let is_sample = self.slices.fetch_add(1, Relaxed).is_multiple_of(SLICES_PER_SAMPLE);
        let keys = self.keys.iter().enumerate().map(|(at, (filter, _))| Test::Keys(at, filter));
        let keys = keys.filter(|&test| is_sample || self.passed(test).load(Relaxed) <= MAX_PASSED);
        let mut tests = Vec::from_iter(keys.chain(spec.filter.as_ref().map(Test::Filter)));
        tests.sort_by_cached_key(|&test| self.passed(test).load(Relaxed));
        tests
    }

    /// A test has left `after` of `before` rows.
    pub fn observe(&self, test: Test<'_>, before: u64, after: u64, stats: &mut Stats) {
        self.passed(test).store(after * WHOLE / before.max(1), Relaxed);
        if matches!(test, Test::Keys(..)) {
            stats.rows_dropped_by_join_keys += before - after;
        }
    }

    fn passed(&self, test: Test<'_>) -> &AtomicU64 {
        match test {
            Test::Filter(_) => &self.passed_by_filter,
            Test::Keys(at, _) => &self.keys[at].1,
        }
    }

    /// Applies the key filters to results that were made without them.
    pub fn sift(&self, spec: &ScanSpec, mut batches: Vec<RecordBatch>, stats: &mut Stats) -> Result<Vec<RecordBatch>> {
        let rows = |batches: &[RecordBatch]| batches.iter().map(|batch| batch.num_rows() as u64).sum();
        for test in self.tests(spec) {
            let Test::Keys(_, KeyFilter { column, keys }) = test else { continue };
            let (Some(at), before @ 1..) = (spec.output_position(*column), rows(&batches)) else { continue };
            for batch in &mut batches {
                *batch = filter_record_batch(batch, &BooleanArray::new(keys.may_hold(batch.column(at)), None))?;
            }
            batches.retain(|batch| batch.num_rows() > 0);
            self.observe(test, before, rows(&batches), stats);
        }
        Ok(batches)
    }
}
