//! Fetches units from their replicas as the schedule says, and delivers every row's result exactly once.
//!
//! Results are held until their commit marker. When a batch of units breaks off or is reassigned they are dropped, and
//! what lies past its last marker is asked for again.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::future::poll_fn;
use futures::stream::{self, AbortHandle, BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt};
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::device;
use pagescan_protocol::keys::KeyFilter;
use pagescan_protocol::query_id::{MOMENTS, QueryId};
use pagescan_protocol::reads::SliceReads;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::{Commit, ScanEvent, ScanRequest, ScanSpec};

use super::plan::ScanPlan;
use super::schedule::{Action, Request, Schedule};
use super::waves::{Wave, Waves};
use crate::cluster::{Workers, report_damage};

const PAUSE: Duration = Duration::from_millis(100);
/// A join's keys travel with each request, and so must be smaller than what they may keep from coming back.
const STORED_BYTES_PER_KEY_BYTE: u64 = 2;

/// Results that will not be taken back.
#[derive(Default)]
pub struct Committed {
    pub batches: Vec<RecordBatch>,
    pub stats: Stats,
    pub reads: Vec<SliceReads>,
    /// Rows that the plan counted as candidates, and that a later wave has pruned.
    pub ruled_out: u64,
}

type Step = Result<(Vec<RecordBatch>, Commit)>;

/// Reads up to the next marker.
async fn step(events: &mut ScanStream) -> Step {
    let mut batches = Vec::new();
    loop {
        let early = || Error::new(ErrorKind::WorkerLost, "a worker's stream ended before its last commit marker");
        match events.next().await.ok_or_else(early)?? {
            ScanEvent::Batch(batch) => batches.push(batch),
            ScanEvent::OnDevice(_) => return Err(device::unasked()),
            ScanEvent::Commit(commit) => return Ok((batches, commit)),
        }
    }
}

enum News {
    /// With the id of its batch of units, and its worker.
    Step(usize, usize, Step),
    /// `None` after the last.
    Wave(Option<Wave>),
}

struct Fetcher {
    query: QueryId,
    workers: Workers,
    spec: Arc<ScanSpec>,
    key_filters: Vec<KeyFilter>,
    slow_start: bool,
    retries: bool,
    schedule: Schedule,
    /// The waves that the schedule has yet to get.
    later: Option<BoxStream<'static, Result<Wave>>>,
    /// Each step comes with the id of its batch of units, and its worker.
    steps: SelectAll<BoxStream<'static, (usize, usize, Step)>>,
    stops: HashMap<usize, AbortHandle>,
    /// The schedule's clock runs only while results are awaited, so that a slow client makes no worker look slow.
    waited: Duration,
    review_at: Duration,
}

impl Fetcher {
    fn start(&mut self, Request { batch: id, worker, units, requests_left, failures }: Request) {
        let (member, bytes) = (&self.workers[worker], units.iter().map(|unit| unit.bytes).fold(1, u64::saturating_add));
        let is_worth_sending = |filter: &&KeyFilter| {
            member.api.url().is_none() || filter.keys.bytes() as u64 <= bytes / STORED_BYTES_PER_KEY_BYTE
        };
        let (api, request) = (
            member.api.clone(),
            ScanRequest {
                query: self.query,
                spec: self.spec.clone(),
                units,
                slow_start: self.slow_start,
                requests_left,
                key_filters: self.key_filters.iter().filter(is_worth_sending).cloned().collect(),
            },
        );
        tracing::trace!(target: MOMENTS, "work units are sent");
        let events = match failures {
            0 | 1 => api.scan(request),
            _ => tokio::time::sleep(PAUSE).map(move |()| api.scan(request)).flatten_stream().boxed(),
        };
        let next = move |mut events| async move { Some(((id, worker, step(&mut events).await), events)) };
        let (steps, stop) = stream::abortable(member.load.under(bytes, stream::unfold(events, next)));
        self.steps.push(steps.boxed());
        self.stops.insert(id, stop);
    }

    fn take_actions(&mut self) {
        if self.waited >= self.review_at {
            self.schedule.review(self.waited.as_secs_f64());
            self.review_at = Duration::from_secs_f64(Schedule::next_review(self.waited.as_secs_f64()));
        }
        for action in self.schedule.actions(self.waited.as_secs_f64()) {
            match action {
                Action::Start(request) => self.start(request),
                Action::Stop(id) => self.stops.remove(&id).iter().for_each(AbortHandle::abort),
            }
        }
    }

    /// `None` if it is time for a review.
    async fn wait(&mut self) -> Result<Option<News>> {
        let started = Instant::now();
        // Markers come first, since a worker may be waiting for its next batch.
        let news = poll_fn(|context| match (self.steps.poll_next_unpin(context), &mut self.later) {
            (Poll::Ready(Some((id, worker, step))), _) => Poll::Ready(Ok(News::Step(id, worker, step))),
            (_, Some(later)) => later.poll_next_unpin(context).map(|wave| wave.transpose().map(News::Wave)),
            (Poll::Ready(None), None) => Poll::Ready(Err(Error::internal("work units were left without a worker"))),
            (Poll::Pending, None) => Poll::Pending,
        });
        let news = match self.schedule.is_adaptive() {
            true => tokio::time::timeout(self.review_at.saturating_sub(self.waited), news).await.ok(),
            false => Some(news.await),
        };
        self.waited += started.elapsed();
        news.transpose()
    }

    async fn next(&mut self) -> Result<Option<Committed>> {
        let (id, worker, step) = loop {
            if self.schedule.is_done() {
                return Ok(None);
            }
            self.take_actions();
            match self.wait().await? {
                Some(News::Step(id, worker, step)) if self.schedule.is_open(id) => break (id, worker, step),
                Some(News::Wave(Some(Wave { assignments, stats, ruled_out }))) => {
                    self.schedule.add(assignments);
                    self.take_actions();
                    return Ok(Some(Committed { stats, ruled_out, ..Committed::default() }));
                }
                Some(News::Wave(None)) => {
                    self.schedule.expect(0);
                    self.later = None;
                }
                _ => {}
            }
        };
        tracing::trace!(target: MOMENTS, "a commit marker is back");
        let now = self.waited.as_secs_f64();
        let mut committed = match step {
            Ok((batches, Commit { next, mut stats, reads })) => {
                let begun = self.schedule.commit(id, next, now)?;
                stats.row_groups_read += begun.saturating_sub(stats.row_groups_pruned_by_dictionary);
                Committed { batches, stats, reads, ruled_out: 0 }
            }
            Err(error) if self.retries => {
                self.workers[worker].note(&error);
                self.schedule.fail(id, error.clone(), now)?;
                let mut stats = Stats::default();
                match error.blames_the_copy() {
                    true => report_damage(self.workers[worker].name(), &error, &mut stats),
                    false => tracing::warn!("asking again for {} work units: {error}", self.schedule.retried),
                }
                Committed { stats, ..Committed::default() }
            }
            Err(error) => return Err(error),
        };
        committed.stats.units_retried = std::mem::take(&mut self.schedule.retried);
        committed.stats.units_moved = std::mem::take(&mut self.schedule.moved);
        Ok(Some(committed))
    }
}

/// With one pipeline, results come in the units' order. Dropping the stream stops all work.
pub fn run(
    workers: Workers,
    plan: &ScanPlan,
    spec: Arc<ScanSpec>,
    key_filters: Vec<KeyFilter>,
    Waves { first, later }: Waves,
) -> impl Stream<Item = Result<Committed>> + use<> {
    let pipelines = workers.iter().map(|member| member.pipelines).collect();
    let mut schedule = Schedule::new(first, pipelines, plan.staged || !plan.retries);
    schedule.expect(later.as_ref().map_or(0, |(units, _)| *units));
    let mut fetcher = Fetcher {
        query: plan.tag.query,
        workers,
        spec,
        key_filters,
        slow_start: plan.slow_start,
        retries: plan.retries,
        schedule,
        later: later.map(|(_, waves)| waves),
        steps: SelectAll::new(),
        stops: HashMap::new(),
        waited: Duration::ZERO,
        review_at: Duration::ZERO,
    };
    fetcher.take_actions();
    stream::try_unfold(fetcher, |mut fetcher| async { Ok(fetcher.next().await?.map(|committed| (committed, fetcher))) })
}
