//! What a worker tells of its work: the pages that each task read, a log line for each scan, and totals.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures::{Stream, StreamExt};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::health::{GpuHealth, Health};
use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::reads::{Leaf, MAX_STRIPS, SliceReads, Strip};
use pagescan_protocol::work::{ScanEvent, ScanSpec, WorkUnit};
use parking_lot::Mutex;
use tracing::Span;

use crate::task::slice::Slice;
use crate::task::unit::Chunk;
use crate::{Error, Result, Stats};

/// Takes the pages that have been read for the slices' units since it was last called for them.
pub fn reads(spec: &ScanSpec, slices: &[Slice]) -> Vec<SliceReads> {
    let filtered = spec.filter_columns();
    let columns: Vec<usize> = filtered.iter().chain(spec.output_columns().difference(&filtered)).copied().collect();
    let of_slice = |slice: &Slice| {
        let leaves = columns.iter().flat_map(|&column| {
            let chunks = slice.unit.stored(column).into_iter().flat_map(|stored| &stored.chunks);
            chunks.enumerate().map(move |(nth, chunk)| (Leaf { column, nth }, chunk))
        });
        let strip = |(leaf, chunk): (Leaf, &Chunk)| {
            let read = std::mem::take(&mut *chunk.read.lock());
            (leaf, Strip::new(chunk.map.pages.len(), &chunk.map.pages_holding(&slice.rows), &read))
        };
        let (ordinal, row_group) = slice.unit.origin?;
        Some(SliceReads {
            ordinal,
            file: slice.unit.file.version.path.clone(),
            row_group,
            first: slice.first,
            rows: slice.rows.count(),
            strips: leaves.take(MAX_STRIPS).map(strip).collect(),
        })
    };
    slices.iter().filter_map(of_slice).collect()
}

#[derive(Default)]
pub struct Ledger(Arc<Mutex<Health>>);

impl Ledger {
    pub fn health(&self, gpus: Vec<GpuHealth>) -> Health {
        Health { gpus, ..self.0.lock().clone() }
    }

    /// Keeps account of a scan, or without a `query` of a page ticket. What is logged meanwhile names the query.
    pub fn open(&self, query: Option<QueryId>, units: &[WorkUnit]) -> impl FnOnce(ScanStream) -> ScanStream + use<> {
        // At this level, no filter that lets a line through leaves out its span.
        let span = tracing::error_span!("scan", query = query.map(tracing::field::display));
        let (ledger, units, started) = (self.0.clone(), units.len(), Instant::now());
        move |events| {
            ledger.lock().scans += 1;
            Account { events, ledger, span, units, started, stats: Stats::default(), error: None }.boxed()
        }
    }
}

struct Account {
    events: ScanStream,
    ledger: Arc<Mutex<Health>>,
    span: Span,
    units: usize,
    started: Instant,
    stats: Stats,
    error: Option<Error>,
}

impl Stream for Account {
    type Item = Result<ScanEvent>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let account = self.get_mut();
        let event = ready!(account.span.in_scope(|| account.events.poll_next_unpin(context)));
        match &event {
            Some(Ok(ScanEvent::Commit(commit))) => {
                account.stats.add(&commit.stats);
                account.ledger.lock().totals.add(&commit.stats);
            }
            Some(Err(error)) => account.error = Some(error.clone()),
            _ => {}
        }
        Poll::Ready(event)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.ledger.lock().scans -= 1;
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
