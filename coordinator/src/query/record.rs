//! One query's entry in the list, from its arrival to its end, which may be a cancel or its deadline.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::stats::Stats;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::list::Queries;
use super::progress::{Picture, Reading};

/// Of a statement and of its error.
const MAX_TEXT_BYTES: usize = 8 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueryState {
    Planning,
    /// Its client has not asked for the result yet.
    Planned,
    /// For a turn to run.
    Queued,
    Running,
    Finished,
    Failed,
    Cancelled,
}

impl QueryState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for QueryState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// A query at one moment. Flight actions send this as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueryReport {
    pub id: QueryId,
    pub state: QueryState,
    pub sql: String,
    /// Milliseconds since 1970.
    pub started: u64,
    /// From its arrival to its end, or to now.
    pub seconds: f64,
    /// The part of that spent waiting for a turn to run.
    pub queued_seconds: f64,
    /// The part spent waiting for the client to take rows.
    pub client_seconds: f64,
    /// The share of the scans' candidate rows that have been dealt with.
    pub progress: f64,
    /// Rows of the result so far.
    pub rows: u64,
    pub error: Option<String>,
    pub stats: Stats,
}

pub struct Record {
    pub id: QueryId,
    pub arrived: Instant,
    pub span: Span,
    started: SystemTime,
    sql: String,
    timeout: Option<Duration>,
    list: Weak<Queries>,
    cancelled: CancellationToken,
    course: Mutex<Course>,
}

struct Course {
    state: QueryState,
    since: Instant,
    queued: Duration,
    client: Duration,
    /// Since when a batch has waited for the client.
    offered: Option<Instant>,
    rows: u64,
    error: Option<Error>,
    reading: Reading,
}

impl Course {
    fn enter(&mut self, state: QueryState) {
        let now = Instant::now();
        if self.state == QueryState::Queued {
            self.queued += now - self.since;
        }
        (self.state, self.since) = (state, now);
    }
}

fn shortened(text: &str) -> String {
    match text.len() > MAX_TEXT_BYTES {
        true => format!("{} ...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]),
        false => text.to_owned(),
    }
}

impl Record {
    pub fn new(list: &Arc<Queries>, sql: &str, timeout: Option<Duration>) -> Arc<Self> {
        let (id, arrived) = (QueryId(rand::random()), Instant::now());
        let record = Arc::new(Self {
            id,
            arrived,
            // At this level, no filter that lets a line through leaves out its span.
            span: tracing::error_span!(parent: None, "query", query = %id),
            started: SystemTime::now(),
            sql: shortened(sql.trim()),
            timeout,
            list: Arc::downgrade(list),
            cancelled: CancellationToken::new(),
            course: Mutex::new(Course {
                state: QueryState::Planning,
                since: arrived,
                queued: Duration::ZERO,
                client: Duration::ZERO,
                offered: None,
                rows: 0,
                error: None,
                reading: Reading::default(),
            }),
        });
        tracing::info!(parent: &record.span, sql = record.sql, "query started");
        list.add(record.clone());
        record
    }

    /// Runs `work` unless the query is cancelled or runs out of time.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = async {
            let Some(allowed) = self.timeout else { return std::future::pending().await };
            tokio::time::sleep_until(self.arrived + allowed).await;
            Error::new(ErrorKind::TimedOut, format!("the query was stopped after {allowed:?}, its --query-timeout"))
        };
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => Err(self.cancellation()),
            outcome = work.instrument(self.span.clone()) => outcome,
            error = late => Err(error),
        }
    }

    pub fn enter(&self, state: QueryState) {
        let mut course = self.course.lock();
        if !course.state.has_ended() {
            course.enter(state);
        }
    }

    pub fn follow(&self, reading: Reading) {
        let mut course = self.course.lock();
        if !course.state.has_ended() {
            course.reading = reading;
        }
    }

    pub async fn hand_over(&self, rows: usize, sending: impl Future) {
        let offered = *self.course.lock().offered.insert(Instant::now());
        sending.await;
        let mut course = self.course.lock();
        course.rows += if course.state.has_ended() { 0 } else { rows as u64 };
        course.client += offered.elapsed();
        course.offered = None;
    }

    fn cancellation(&self) -> Error {
        Error::new(ErrorKind::Cancelled, format!("query {} was cancelled", self.id))
    }

    /// False if it had ended already.
    pub fn cancel(self: &Arc<Self>) -> bool {
        let first = self.end(Some(self.cancellation()));
        if first {
            self.cancelled.cancel();
        }
        first
    }

    /// Ends the query, and returns the outcome that counts: a cancel that came first does.
    pub fn conclude(self: &Arc<Self>, outcome: Result<()>) -> Result<()> {
        match self.end(outcome.as_ref().err().cloned()) {
            true => outcome,
            false => self.course.lock().error.clone().map_or(outcome, Err),
        }
    }

    /// Only the first call counts.
    fn end(self: &Arc<Self>, error: Option<Error>) -> bool {
        let mut course = self.course.lock();
        if course.state.has_ended() {
            return false;
        }
        let has_stages = course.state == QueryState::Running && course.reading.staged.is_some();
        course.enter(match error.as_ref().map(Error::kind) {
            None => QueryState::Finished,
            Some(ErrorKind::Cancelled) => QueryState::Cancelled,
            Some(_) => QueryState::Failed,
        });
        course.error = error.map(|error| Error::new(error.kind(), shortened(&error.to_string())));
        drop(course);
        self.list.upgrade().inspect(|list| list.retire(self.id));
        match Handle::try_current().ok().filter(|_| has_stages) {
            None => self.settle(),
            Some(runtime) => {
                let record = self.clone();
                runtime.spawn(async move {
                    record.ask_stages().await;
                    record.settle();
                });
            }
        }
        true
    }

    fn settle(&self) {
        self.course.lock().reading.settle();
        let report = self.report();
        tracing::info!(
            parent: &self.span,
            state = %report.state,
            seconds = report.seconds,
            rows = report.rows,
            bytes_read = report.stats.bytes_read,
            error = report.error,
            "query ended"
        );
        self.list.upgrade().inspect(|list| list.announce(&report));
    }

    /// Stages send the engine's counters only when all has gone well, so their workers are asked.
    pub async fn ask_stages(&self) {
        let Some(staged) = self.course.lock().reading.staged.clone() else { return };
        let answers = staged.footprints().await;
        let reading = &mut self.course.lock().reading;
        if reading.staged.as_ref().is_some_and(|current| Arc::ptr_eq(current, &staged)) {
            reading.elsewhere.extend(answers);
        }
    }

    pub fn report(&self) -> QueryReport {
        let course = self.course.lock();
        let (stats, progress) = course.reading.so_far();
        let until = if course.state.has_ended() { course.since } else { Instant::now() };
        let waiting = if course.state == QueryState::Queued { until - course.since } else { Duration::ZERO };
        QueryReport {
            id: self.id,
            state: course.state,
            sql: self.sql.clone(),
            started: self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
            seconds: (until - self.arrived).as_secs_f64(),
            queued_seconds: (course.queued + waiting).as_secs_f64(),
            client_seconds: (course.client + course.offered.map_or(Duration::ZERO, |offered| until - offered))
                .as_secs_f64(),
            progress: if course.state == QueryState::Finished { 1.0 } else { progress },
            rows: course.rows,
            error: course.error.as_ref().map(Error::to_string),
            stats,
        }
    }

    pub fn pictures(&self) -> Vec<Picture> {
        self.course.lock().reading.pictures()
    }
}

/// Ends a query, if nothing else has, when whoever was to see it through lets go of it.
pub struct Interest(pub Arc<Record>);

impl Drop for Interest {
    fn drop(&mut self) {
        let why = match self.0.course.lock().state {
            state if state.has_ended() => return,
            QueryState::Planned => "its result was never fetched",
            _ => "its client stopped it or went away, or the server shut down",
        };
        self.0.end(Some(Error::new(ErrorKind::Cancelled, why)));
    }
}
