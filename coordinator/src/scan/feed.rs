//! Fetches units from their holders, and delivers every row's result exactly once.
//!
//! Batches are held until their commit marker. When a stream breaks, those held are dropped, and what lies
//! past the last marker is asked for again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};
use pagescan_shared::holder::ScanStream;
use pagescan_shared::stats::Stats;
use pagescan_shared::work::{Commit, Position, ScanEvent, ScanRequest, ScanSpec};
use pagescan_shared::{Error, ErrorKind, Result};

use super::assign::Assignment;
use crate::cluster::Holders;

/// Once every replica has been tried without progress, this many more tries are made.
const EXTRA_TRIES: usize = 2;
const PAUSE: Duration = Duration::from_millis(50);

/// Results that will not be taken back.
pub struct Delivery {
    pub batches: Vec<RecordBatch>,
    pub stats: Stats,
}

/// One stream from one holder.
struct Attempt {
    events: ScanStream,
    assignments: Vec<Assignment>,
    committed: Position,
    /// Streams in a row that broke before they committed anything.
    failures: usize,
}

#[expect(clippy::large_enum_variant, reason = "steps pass one at a time")]
enum Step {
    Delivered(Delivery),
    Broke { left: Vec<Assignment>, failures: usize, error: Error },
}

impl Attempt {
    /// Reads up to the next marker. The attempt is over once the step is not a delivery, or the last unit is done.
    async fn step(&mut self) -> Step {
        let mut batches = Vec::new();
        let error = loop {
            match self.events.next().await {
                Some(Ok(ScanEvent::Batch(batch))) => batches.push(batch),
                Some(Ok(ScanEvent::Commit(Commit { next, mut stats }))) => {
                    if next <= self.committed || next > (Position { unit: self.assignments.len(), row: 0 }) {
                        break Error::internal("a worker's commit marker is out of order");
                    }
                    let touched = |position: Position| position.unit + usize::from(position.row > 0);
                    let newly = &self.assignments[touched(self.committed)..touched(next)];
                    let started = newly.iter().filter(|assignment| !assignment.resumed).count() as u64;
                    stats.row_groups_read += started.saturating_sub(stats.row_groups_pruned_by_dictionary);
                    (self.committed, self.failures) = (next, 0);
                    return Step::Delivered(Delivery { batches, stats });
                }
                Some(Err(error)) => break error,
                None => {
                    break Error::new(ErrorKind::WorkerLost, "a worker's stream ended before its last commit marker");
                }
            }
        };
        let mut left = self.assignments.split_off(self.committed.unit);
        left[0].unit.rows = left[0].unit.rows.within(self.committed.row..u64::MAX);
        left[0].resumed |= self.committed.row > 0;
        Step::Broke { left, failures: self.failures + 1, error }
    }

    fn steps(self) -> BoxStream<'static, Step> {
        let next = |mut attempt: Self| async move {
            if attempt.committed.unit == attempt.assignments.len() {
                return None;
            }
            Some((attempt.step().await, attempt))
        };
        stream::unfold(self, next).boxed()
    }
}

struct Feed {
    holders: Holders,
    spec: Arc<ScanSpec>,
    slow_start: bool,
    attempts: SelectAll<BoxStream<'static, Step>>,
}

impl Feed {
    fn start(&mut self, assignments: Vec<Assignment>, failures: usize) {
        let mut by_holder = BTreeMap::<usize, Vec<Assignment>>::new();
        assignments
            .into_iter()
            .for_each(|assignment| by_holder.entry(assignment.holder()).or_default().push(assignment));
        for (holder, assignments) in by_holder {
            let units = assignments.iter().map(|assignment| assignment.unit.clone()).collect();
            let (holder, request) = (
                self.holders[holder].clone(),
                ScanRequest { spec: self.spec.clone(), units, slow_start: self.slow_start },
            );
            let events = match failures {
                0 | 1 => holder.scan(request),
                _ => tokio::time::sleep(PAUSE * failures as u32)
                    .map(move |()| holder.scan(request))
                    .flatten_stream()
                    .boxed(),
            };
            self.attempts.push(Attempt { events, assignments, committed: Position::default(), failures }.steps());
        }
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        let (mut left, failures, error) = match self.attempts.next().await {
            None => return Ok(None),
            Some(Step::Delivered(delivery)) => return Ok(Some(delivery)),
            Some(Step::Broke { left, failures, error }) => (left, failures, error),
        };
        if error.kind() != ErrorKind::WorkerLost {
            return Err(error);
        }
        if let Some(hopeless) = left.iter().find(|assignment| failures >= assignment.replica_count() + EXTRA_TRIES) {
            return Err(error.in_file(&hopeless.unit.file.path));
        }
        tracing::warn!("asking again for {} work units: {error}", left.len());
        let mut stats = Stats::default();
        stats.units_retried = left.len() as u64;
        left.iter_mut().for_each(Assignment::fail_over);
        self.start(left, failures);
        Ok(Some(Delivery { batches: Vec::new(), stats }))
    }
}

/// With one holder, results come in the units' order. Dropping the stream stops all work.
pub fn run(
    holders: Holders,
    spec: Arc<ScanSpec>,
    assignments: Vec<Assignment>,
    slow_start: bool,
) -> impl Stream<Item = Result<Delivery>> {
    let mut feed = Feed { holders, spec, slow_start, attempts: SelectAll::new() };
    feed.start(assignments, 0);
    stream::try_unfold(feed, |mut feed| async { Ok(feed.next().await?.map(|delivery| (delivery, feed))) })
}
