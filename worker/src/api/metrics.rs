//! What a worker tells of its scans: a log line for each, and totals.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures::{Stream, StreamExt};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::health::{GpuHealth, Health};
use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::work::{ScanEvent, WorkUnit};
use parking_lot::Mutex;
use tracing::Span;

use crate::{Error, Result, Stats};

#[derive(Default)]
pub struct ScanMetrics(Arc<Mutex<Health>>);

impl ScanMetrics {
    pub fn health(&self, gpus: Vec<GpuHealth>) -> Health {
        Health { gpus, ..self.0.lock().clone() }
    }

    /// Counts a scan, or without a `query` a page ticket. What is logged meanwhile names the query.
    pub fn meter(&self, query: Option<QueryId>, units: &[WorkUnit]) -> impl FnOnce(ScanStream) -> ScanStream + use<> {
        // At this level, no filter that lets a line through leaves out its span.
        let span = tracing::error_span!("scan", query = query.map(tracing::field::display));
        let (health, units, started) = (self.0.clone(), units.len(), Instant::now());
        move |events| {
            health.lock().scans += 1;
            MeteredScan { events, health, span, units, started, stats: Stats::default(), error: None }.boxed()
        }
    }
}

struct MeteredScan {
    events: ScanStream,
    health: Arc<Mutex<Health>>,
    span: Span,
    units: usize,
    started: Instant,
    stats: Stats,
    error: Option<Error>,
}

impl Stream for MeteredScan {
    type Item = Result<ScanEvent>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let scan = self.get_mut();
        let event = ready!(scan.span.in_scope(|| scan.events.poll_next_unpin(context)));
        match &event {
            Some(Ok(ScanEvent::Commit(commit))) => {
                scan.stats.add(&commit.stats);
                scan.health.lock().totals.add(&commit.stats);
            }
            Some(Err(error)) => scan.error = Some(error.clone()),
            _ => {}
        }
        Poll::Ready(event)
    }
}

impl Drop for MeteredScan {
    fn drop(&mut self) {
        self.health.lock().scans -= 1;
        let Stats { bytes_read, pages_decoded_gpu, pages_decoded_cpu, rows_returned, .. } = self.stats;
        tracing::info!(
            parent: &self.span,
            units = self.units,
            seconds = self.started.elapsed().as_secs_f64(),
            rows = rows_returned,
            bytes_read,
            pages_decoded_gpu,
            pages_decoded_cpu,
            error = self.error.as_ref().map(tracing::field::display),
            "scan ended"
        );
    }
}
