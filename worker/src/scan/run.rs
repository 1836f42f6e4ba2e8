//! Runs a scan request: sorts its units by what the GPU cache holds of them, and plans each sort's steps.

use std::sync::Arc;

use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::work::{Output, ScanRequest, ScanSpec, WorkUnit};

use super::cached::{self, Planned};
use super::compiled_scan::CompiledScan;
use super::device_choice::{Workload, count_towards_start};
use super::execute::Executor;
use super::pipeline::Pipeline;
use super::steps::{Scan, Sizing, Step, Unbound};
use crate::gpu::cache::Visit;
use crate::gpu::tiles::{CachedUnit, Cover, Survey};
use crate::gpu::{Consumer, Keeper, TileKernel};
use crate::runtime::pool::without_panic;
use crate::runtime::window::{self, Window};
use crate::task::CpuReason;
use crate::task::unit::Unit;
use crate::{Error, Result};

/// The kernels number one launch's rows in 32 bits.
const MAX_RUN_ROWS: u64 = i32::MAX as u64;
/// So few units are bound without waking another thread, unless that needs reading.
const LOOKUP_UNITS: usize = 4;

/// Results must leave in the units' order, so only units that follow each other can share a launch.
enum Part {
    /// With its position in the request.
    Uncached(usize, WorkUnit),
    /// Units of which the cache holds the same, and their rows.
    Cached(Vec<CachedUnit>, u64),
}

/// With a `keeper`, the rows that the GPU makes stay there.
pub fn run(pipeline: Arc<Pipeline>, request: ScanRequest, keeper: Option<Keeper>) -> ScanStream {
    let bytes = request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add);
    let mut workload = Workload::of_request(&request, pipeline.gpu().ok());
    let is_lookup = request.units.len() <= LOOKUP_UNITS;
    let visit = pipeline.cache().map(|cache| Visit::new(cache.clone(), request.query));
    let is_aggregate = matches!(request.spec.output, Output::Aggregates(_));
    let visit = visit
        .map(|visit| if is_aggregate { visit.aggregating(bytes.saturating_mul(request.requests_left)) } else { visit });
    let parts = parts(&pipeline, &request.spec, visit.as_ref(), request.units, request.slow_start);
    workload.cached = keeper.is_none()
        && matches!(pipeline.gpu_for(workload), Err(CpuReason::TooLittleWork))
        && is_ready_on_the_gpu(&pipeline, &request.spec, &parts);
    let scan = Scan::new(pipeline, request.spec, workload, request.slow_start, visit, request.key_filters, keeper);
    if let Ok(gpu) = scan.executor.pipeline.gpu() {
        count_towards_start(gpu, workload, request.requests_left);
    }
    events(scan, parts, bytes, is_lookup)
}

/// The same for a fragment. All units become tasks, and they go to the GPU however few they are.
pub fn run_into(
    pipeline: Arc<Pipeline>,
    request: ScanRequest,
    visit: Option<Visit>,
    consumer: Arc<dyn Consumer>,
) -> ScanStream {
    let bytes = request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add);
    let (workload, is_lookup) =
        (Workload::of_request(&request, pipeline.gpu().ok()), request.units.len() <= LOOKUP_UNITS);
    let mut compiled = CompiledScan::new(request.spec, pipeline.gpu().map(drop));
    (compiled.cache, compiled.consumer) = (visit, Some(consumer));
    let parts = request.units.into_iter().enumerate().map(|(at, work)| Part::Uncached(at, work)).collect();
    events(Scan::of(pipeline, compiled, workload, false), parts, bytes, is_lookup)
}

fn events(scan: Arc<Scan>, parts: Vec<Part>, mut bytes_left: u64, is_lookup: bool) -> ScanStream {
    let path = match parts.first() {
        Some(Part::Uncached(_, work)) => work.file.path.clone(),
        Some(Part::Cached(units, _)) => units[0].work.file.path.clone(),
        None => Arc::default(),
    };
    let running = scan.executor.pipeline.metadata_pool_for(&path).threads();
    let window = Window { running, bytes: 0, slow_start: scan.slow_start };
    let (planner, binder) = (scan.clone(), scan.clone());
    let planned = stream::iter(parts).map(move |part| {
        let left = bytes_left;
        let plan = match part {
            Part::Uncached(at, work) => {
                bytes_left = left.saturating_sub(work.bytes);
                let unit =
                    Unbound { at, work, sizing: Sizing::BytesLeft(left), has_cached_filter: false, marker: None };
                ready(vec![Planned::Unit(unit)]).left_future()
            }
            Part::Cached(units, _) => {
                bytes_left = units.iter().fold(left, |left, unit| left.saturating_sub(unit.work.bytes));
                cached::plan(planner.clone(), units, left).boxed().right_future()
            }
        };
        Ok((0, plan.map(Ok)))
    });
    let bound = in_order(planned.boxed(), window).map_ok(move |planned| (0, bind(binder.clone(), planned, is_lookup)));
    scan.events(&path, in_order(bound.boxed(), window))
}

/// Runs the futures ahead, and yields all that each returns.
fn in_order<T: Send + 'static>(
    queue: BoxStream<'static, Result<(usize, impl Future<Output = Result<Vec<T>>> + Send + 'static)>>,
    window: Window,
) -> BoxStream<'static, Result<T>> {
    window::in_order(queue, window, |_| 0).map_ok(|all| stream::iter(all).map(Ok)).try_flatten().boxed()
}

fn bind(scan: Arc<Scan>, planned: Planned, is_lookup: bool) -> BoxFuture<'static, Result<Vec<Step>>> {
    let unit = match planned {
        Planned::Step(step) => return ready(Ok(vec![step])).boxed(),
        Planned::Unit(unit) => unit,
    };
    let (Executor { pipeline, compiled, .. }, own) = (&scan.executor, scan.clone());
    let is_quick = is_lookup && Unit::is_located(&pipeline.metadata, &compiled.spec, &unit.work);
    let pool = pipeline.metadata_pool_for(&unit.work.file.path);
    let bind = move || Ok(own.bind(unit)?.into_iter().map(Step::Task).collect());
    match is_quick {
        true => ready(without_panic(bind).unwrap_or_else(|why| Err(Error::internal(why)))).boxed(),
        false => pool.run_at(scan.priority, bind).boxed(),
    }
}

/// With `slow_start`, runs double in length, since the first rows may be all that is wanted.
fn parts(
    pipeline: &Pipeline,
    spec: &ScanSpec,
    visit: Option<&Visit>,
    units: Vec<WorkUnit>,
    slow_start: bool,
) -> Vec<Part> {
    let (mut survey, mut parts) = (visit.map(|visit| Survey::new(spec, visit, &pipeline.metadata)), Vec::new());
    for (at, work) in units.into_iter().enumerate() {
        let (rows, max_units) = (work.rows.count(), if slow_start { at.div_ceil(2) } else { usize::MAX });
        let found = match &mut survey {
            Some(survey) if rows <= MAX_RUN_ROWS => survey.look_up(at, work),
            _ => Err(work),
        };
        match (found, parts.last_mut()) {
            (Ok(unit), Some(Part::Cached(run, total)))
                if run[0].cover == unit.cover && run.len() < max_units && *total + rows <= MAX_RUN_ROWS =>
            {
                run.push(unit);
                *total += rows;
            }
            (Ok(unit), _) => parts.push(Part::Cached(vec![unit], rows)),
            (Err(work), _) => parts.push(Part::Uncached(at, work)),
        }
    }
    parts
}

/// Compiling takes longer than the CPU takes for a small scan. So the first of a shape stays there, and the next does not.
fn is_ready_on_the_gpu(pipeline: &Pipeline, spec: &ScanSpec, parts: &[Part]) -> bool {
    let whole = parts.iter().map(|part| match part {
        Part::Cached(units, _) if units[0].cover == Cover::All => Some(CachedUnit::facts_of_all(units)),
        _ => None,
    });
    let is_ready = |facts| {
        let kernel = match spec.output {
            Output::Aggregates(_) => TileKernel::aggregating(spec, facts),
            Output::Rows(_) if spec.filter.is_none() => return true,
            Output::Rows(_) => TileKernel::selecting(spec, facts),
        };
        kernel.is_some_and(|kernel| pipeline.has_or_compiles(&kernel))
    };
    !parts.is_empty() && whole.collect::<Option<Vec<_>>>().is_some_and(|all| all.into_iter().all(is_ready))
}
