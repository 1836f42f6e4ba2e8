//! From a request to its events.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::channel::{mpsc, oneshot};
use futures::future::OptionFuture;
use futures::stream::{self, PollNext};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pagescan_kernels::Lane;
use pagescan_protocol::fragment::{FragmentEvent, FragmentRequest, FragmentStream, Narrowing};
use tokio::runtime::Handle;

use super::context::Context;
use super::stages::{self, Finished};
use super::turn;
use crate::gpu::cache::Visit;
use crate::gpu::fragment::{Plan, batches};
use crate::gpu::{LanePermit, Stop};
use crate::runtime::pool::cores;
use crate::runtime::window::{self, Window};
use crate::scan::Pipeline;
use crate::task::CpuReason;
use crate::{Error, ErrorKind, Result};

/// The result leaves the GPU in parts of about this size, without their text.
const PART_BYTES: usize = 2 << 20;
const UNSENT_BYTES: usize = 64 << 20;

pub fn run(pipeline: Arc<Pipeline>, request: FragmentRequest, narrowing: Arc<dyn Narrowing>) -> FragmentStream {
    let gpu = match pipeline.gpu() {
        Ok(gpu) => gpu,
        Err(reason) => return declined(reason.to_string()),
    };
    let (events, reads) = mpsc::unbounded();
    let visit = pipeline.cache().map(|cache| Visit::new(cache.clone(), request.query));
    let (own, runtime) = (pipeline.clone(), Handle::current());
    let ((starts, start), query) = (oneshot::channel(), request.query);
    let work = gpu.fragments.run(move || {
        let gpu = own.gpu().map_err(Error::unsupported)?;
        *gpu.fragment_query.lock() = Some(query);
        _ = starts.send(());
        let plan = Plan::new(&request).map_err(Error::unsupported)?;
        let (pipeline, has_read_pages, is_compiling) = (own.clone(), false.into(), false.into());
        let context =
            Context { pipeline, request, plan, visit, narrowing, events, runtime, has_read_pages, is_compiling };
        let outcome = gpu.with_fragment_lane(|permit| compute(permit.lane, &context).map_err(into_error));
        gpu.heap.trim();
        outcome?
    });
    let own = pipeline.clone();
    let work = async move {
        let latest = &own.gpu().map_err(Error::unsupported)?.fragment_query;
        if turn::comes(start, query, latest).await { work.await } else { Err(Error::unsupported(CpuReason::Busy)) }
    };
    let result = gpu.watchdog.unless_lost(work).map(move |outcome| match outcome {
        Ok(Ok((finished, first))) => send(pipeline, finished, first),
        Ok(Err(error)) => declined(error.to_string()),
        Err(reason) => declined(reason.to_string()),
    });
    stream::select_with_strategy(reads.map(Ok), result.flatten_stream(), |_: &mut ()| PollNext::Left).boxed()
}

fn declined(reason: String) -> FragmentStream {
    stream::iter([Ok(FragmentEvent::Declined(reason))]).boxed()
}

fn into_error(stop: Stop) -> Error {
    stop.into_cpu_reason().map_or_else(|error| error, Error::unsupported)
}

/// Some batches, and the rows of their part that are yet to be fetched.
type Fetched = (Vec<RecordBatch>, Range<u32>);

fn parts(finished: &Finished) -> impl Iterator<Item = Range<u32>> + use<> {
    let (rows, count) = ((PART_BYTES / finished.table.layout.row_bytes()).max(1), finished.table.count);
    (0..count).step_by(rows).map(move |start| start..count.min(start + rows as u32))
}

fn fetch_on(lane: &mut Lane, finished: &Finished, mut rows: Range<u32>) -> Result<Fetched, Stop> {
    Ok((batches(lane, &finished.table, &mut rows, &finished.columns)?, rows))
}

/// Also fetches the first part, which is most often the only one.
fn compute(lane: &mut Lane, context: &Context) -> Result<(Finished, Fetched), Stop> {
    lane.spin_while_waiting();
    let finished = stages::run(lane, context)?;
    let first = parts(&finished).next().map(|rows| fetch_on(lane, &finished, rows));
    Ok((finished, first.transpose()?.unwrap_or_default()))
}

fn send(pipeline: Arc<Pipeline>, finished: Finished, first: Fetched) -> FragmentStream {
    let (later, finished) = (parts(&finished).skip(1), Arc::new(finished));
    let fetch = move |rows| fetch(pipeline.clone(), finished.clone(), rows);
    let fetches = stream::iter(later).map(fetch.clone()).map(|work| Ok((PART_BYTES, work)));
    let window = Window { running: cores(), bytes: UNSENT_BYTES, slow_start: true };
    let size = |(part, _): &Fetched| part.first().map_or(0, RecordBatch::get_array_memory_size);
    let with_rest = move |(batches, rest): Fetched| {
        let fetch = fetch.clone();
        let next =
            move |rest: Range<u32>| OptionFuture::from((!rest.is_empty()).then(|| fetch(rest))).map(Option::transpose);
        stream::iter([Ok(batches)]).chain(stream::try_unfold(rest, next))
    };
    let all = stream::iter([Ok(first)])
        .chain(window::in_order(fetches.boxed(), window, size))
        .map_ok(with_rest)
        .try_flatten();
    all.map_ok(|part| stream::iter(part).map(FragmentEvent::Batch).map(Ok)).try_flatten().boxed()
}

async fn fetch(pipeline: Arc<Pipeline>, finished: Arc<Finished>, rows: Range<u32>) -> Result<Fetched> {
    let lost = |reason: CpuReason| Error::new(ErrorKind::Device, reason);
    let (gpu, own) = (pipeline.gpu().map_err(lost)?, pipeline.clone());
    let on_lane = move |permit: &mut LanePermit<'_>| fetch_on(permit.lane, &finished, rows).map_err(into_error);
    gpu.watchdog.unless_lost(gpu.pool.run(move || own.gpu().map_err(lost)?.with_lane(on_lane)?)).await.map_err(lost)?
}
