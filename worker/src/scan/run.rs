//! Runs a scan request: sorts its units by what the GPU cache holds of them, and plans each sort's steps.

use std::sync::Arc;

use futures::stream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use pagescan_protocol::api::ScanStream;
use pagescan_protocol::work::{ScanRequest, ScanSpec, WorkUnit};

use super::cached;
use super::device_choice::Workload;
use super::pipeline::Pipeline;
use super::steps::{Scan, Sizing, Step};
use crate::gpu::Programs;
use crate::gpu::cache::Visit;
use crate::gpu::tiles::{CachedUnit, Cover, Survey};
use crate::runtime::window::{self, Window};
use crate::task::CpuReason;

/// The kernels number one launch's rows in 32 bits, and its units are bound together if they must be.
const MAX_RUN_ROWS: u64 = i32::MAX as u64;
const MAX_RUN_UNITS: usize = 4096;

/// Results must leave in the units' order, so only units that follow each other can share a launch.
#[expect(clippy::large_enum_variant, reason = "most parts are single units")]
enum Part {
    /// With its position in the request.
    Uncached(usize, WorkUnit),
    /// Units of which the cache holds the same, and their rows.
    Cached(Vec<CachedUnit>, u64),
}

pub fn run(pipeline: Arc<Pipeline>, request: ScanRequest) -> ScanStream {
    let mut bytes_left = request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add);
    let mut workload = Workload::of_request(&request, pipeline.gpu().ok());
    let visit = pipeline.cache().map(|cache| Visit::new(cache.clone(), request.query));
    let parts = parts(&pipeline, &request.spec, visit.as_ref(), request.units);
    workload.cached = matches!(pipeline.gpu_for(workload), Err(CpuReason::TooLittleWork))
        && is_ready_on_the_gpu(&pipeline, &request.spec, &parts);
    let window = Window { running: pipeline.metadata_pool.threads(), bytes: 0, slow_start: request.slow_start };
    let scan = Scan::new(pipeline, request.spec, workload, request.slow_start, visit);
    let planner = scan.clone();
    let planned = stream::iter(parts).map(move |part| {
        let (scan, left) = (planner.clone(), bytes_left);
        let plan = match part {
            Part::Uncached(at, work) => {
                bytes_left = left.saturating_sub(work.bytes);
                let bind =
                    move || Ok(scan.bind(at, &work, Sizing::BytesLeft(left))?.into_iter().map(Step::Task).collect());
                planner.executor.pipeline.metadata_pool.run_at(planner.priority, bind).left_future()
            }
            Part::Cached(units, _) => {
                bytes_left = units.iter().fold(left, |left, unit| left.saturating_sub(unit.work.bytes));
                cached::plan(scan, units, left).boxed().right_future()
            }
        };
        Ok((0, plan))
    });
    let planned = window::in_order(planned.boxed(), window, |_| 0);
    scan.events(planned.map_ok(|steps: Vec<Step>| stream::iter(steps).map(Ok)).try_flatten().boxed())
}

fn parts(pipeline: &Pipeline, spec: &ScanSpec, visit: Option<&Visit>, units: Vec<WorkUnit>) -> Vec<Part> {
    let (mut survey, mut parts) = (visit.map(|visit| Survey::new(spec, visit, &pipeline.metadata)), Vec::new());
    for (at, work) in units.into_iter().enumerate() {
        let rows = work.rows.count();
        let found = match &mut survey {
            Some(survey) if rows <= MAX_RUN_ROWS => survey.look_up(at, work),
            _ => Err(work),
        };
        match (found, parts.last_mut()) {
            (Ok(unit), Some(Part::Cached(run, total)))
                if run[0].cover == unit.cover && run.len() < MAX_RUN_UNITS && *total + rows <= MAX_RUN_ROWS =>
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
    let is_cached = |part: &Part| matches!(part, Part::Cached(units, _) if units[0].cover == Cover::All);
    let is_compiled = |programs: Programs| match programs.aggregates {
        Some(_) => programs.aggregating_tiles().is_some_and(|kernel| pipeline.has_or_compiles(kernel)),
        None => {
            spec.filter.is_none() || programs.selecting_tiles().is_some_and(|kernel| pipeline.has_or_compiles(kernel))
        }
    };
    !parts.is_empty() && parts.iter().all(is_cached) && Programs::generate(spec).is_ok_and(is_compiled)
}
