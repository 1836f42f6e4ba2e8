//! Plans the steps for a run of units that the GPU cache holds, in whole or for their filter.
//!
//! ```text
//! all columns cached, aggregates ──▶ one kernel ──────────────────────────────▶ partial states
//! the filter's columns cached ─────▶ one kernel ─▶ few rows, all cached ──────▶ gathered from tiles
//!                                               └▶ otherwise what is left ────▶ ordinary tasks
//! ```
//!
//! Ordinary tasks read cached columns from the cache too, and take over whenever a kernel gives up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::FutureExt;
use futures::future::ready;
use pagescan_format::rows::RowRanges;
use pagescan_kernels::Lane;
use pagescan_protocol::device::Placed;
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::work::{Commit, Output, Position};
use rayon::prelude::*;

use super::execute::Finished;
use super::size::decoded_bytes;
use super::steps::{Scan, Sizing, Step, Unbound};
use crate::gpu::cache::Visit;
use crate::gpu::tiles::{self, CachedUnit, Cover, Selected};
use crate::gpu::{LanePermit, Stop, TileKernel};
use crate::runtime::timeline;
use crate::{Result, Stats};

/// The most rows that are listed one by one, to be gathered from tiles or else to be read from pages.
const MAX_GATHERED_ROWS: usize = 2 << 20;
const MAX_LISTED_ROWS: usize = 16 << 10;
/// Up to this many rows are spread over the lanes, since each waits for pages of its own.
const SCATTERED_ROWS: u64 = 256;
/// Gathered rows leave in parts of about this size, so that sending the first overlaps with making the others.
const PART_BYTES: usize = 4 << 20;
/// Units with a larger result are cut into slices, as ordinary tasks.
const MAX_UNIT_BYTES: usize = 64 << 20;

pub enum Planned {
    Step(Step),
    Unit(Unbound),
}

#[expect(clippy::large_enum_variant, reason = "there is one for each launch")]
enum Outcome {
    Finished(Finished),
    /// The units that may have a row, and the marker for all. With `true`, all their rows pass the filter.
    Left(Vec<CachedUnit>, Commit, bool),
}

/// From these units on, the scan has `bytes_left` stored bytes.
pub async fn plan(scan: Arc<Scan>, units: Vec<CachedUnit>, bytes_left: u64) -> Vec<Planned> {
    let units = Arc::new(units);
    let surveyed = units.clone();
    let outcome = on_the_pool(&scan, move |scan, visit| run(scan, visit, &surveyed)).await;
    match outcome.unwrap_or_else(|| Outcome::Left(units.to_vec(), marker_after(&units), false)) {
        Outcome::Finished(finished) => vec![Planned::Step(Step::Other(finished.bytes, ready(Ok(finished)).boxed()))],
        Outcome::Left(units, commit, true) if can_gather(&scan, &units) => gather_in_parts(&scan, units, commit),
        Outcome::Left(units, commit, is_exact) => {
            let few = is_exact && units.iter().map(|unit| unit.work.rows.count()).sum::<u64>() <= SCATTERED_ROWS;
            let sizing = if few { Sizing::Scattered } else { Sizing::BytesLeft(bytes_left) };
            unbound(units, commit, sizing).map(Planned::Unit).collect()
        }
    }
}

/// It has yet to be told of any cost.
fn marker_after(units: &[CachedUnit]) -> Commit {
    let next = Position { unit: units.last().map_or(0, |last| last.at + 1), row: 0 };
    Commit { next, stats: Stats::default(), reads: Vec::new() }
}

/// `None` if it did not work, for whatever reason. Cached work is short, so it goes ahead of large scans' tasks.
async fn on_the_pool<T: Send + 'static>(
    scan: &Arc<Scan>,
    work: impl FnOnce(&Scan, &Visit) -> Option<T> + Send + 'static,
) -> Option<T> {
    let (gpu, own) = (scan.executor.compiled.gpu.clone().and(scan.executor.pipeline.gpu()).ok()?, scan.clone());
    let attempt = move || {
        tracing::trace!(target: MOMENTS, "cached work has its thread");
        let _span = timeline::span("scan tiles");
        Ok(own.executor.compiled.cache.as_ref().and_then(|visit| work(&own, visit)))
    };
    gpu.watchdog.unless_lost(gpu.pool.run(attempt)).await.ok()?.ok()?
}

/// The same, from the GPU's pool.
fn on_a_lane<T>(scan: &Scan, work: impl FnOnce(&mut Lane) -> Result<Option<T>, Stop>) -> Option<T> {
    let attempt = |permit: &mut LanePermit<'_>| work(permit.lane).or_else(|stop| stop.into_cpu_reason().map(|_| None));
    let outcome = scan.executor.pipeline.gpu().ok()?.with_lane(attempt).flatten();
    outcome.inspect_err(|error| tracing::debug!("not scanned from tiles: {error}")).ok()?
}

/// Runs the one kernel that covers all the units.
fn run(scan: &Scan, visit: &Visit, units: &[CachedUnit]) -> Option<Outcome> {
    let (spec, is_whole) = (&*scan.executor.compiled.spec, units[0].cover == Cover::All);
    let (mut commit, facts) = (marker_after(units), CachedUnit::facts_of_all(units));
    if is_whole
        && let Output::Aggregates(aggregation) = &spec.output
        && let Some(kernel) = &TileKernel::aggregating(spec, facts)
    {
        let batches = on_a_lane(scan, |lane| tiles::aggregate(lane, (spec, aggregation), kernel, visit, units))?;
        let columns = &spec.filter_columns() | &spec.output_columns();
        commit.stats.gpu_cache_hits = units.iter().map(|unit| unit.entries(&columns)).sum();
        commit.reads = units.iter().map(|unit| unit.dealt_with(unit.work.rows.count(), true)).collect();
        return sifted(scan, batches, commit).map(Outcome::Finished);
    }
    let (left, is_exact) = match &TileKernel::selecting(spec, facts) {
        // Where pages are to be read anyway, the kernel is not worth waiting for.
        Some(kernel) if is_whole || scan.executor.pipeline.has_or_compiles(kernel) => {
            let gathers = is_whole && fetches_rows(scan);
            let max_rows = if gathers { MAX_GATHERED_ROWS } else { MAX_LISTED_ROWS };
            let selected = on_a_lane(scan, |lane| tiles::select(lane, spec, kernel, visit, units, max_rows))?;
            let (columns, is_exact) = (spec.filter_columns(), matches!(selected, Selected::Rows(_)));
            commit.stats.gpu_cache_hits = units.iter().map(|unit| unit.entries(&columns)).sum();
            (narrow(units, selected, &mut commit), is_exact)
        }
        _ => (units.to_vec(), spec.filter.is_none()),
    };
    // A lookup ends here, without waking another thread.
    let is_small = || is_exact && can_gather(scan, &left) && result_bytes(scan, &left) <= PART_BYTES;
    Some(match left.is_empty() {
        true => Outcome::Finished(scan.executor.finish(Vec::new(), commit)),
        false if is_small() => Outcome::Finished(gather(scan, visit, &left, commit)?),
        false => Outcome::Left(left, commit, is_exact),
    })
}

/// What is left of the units. The marker reports the rest. The thread must hold no lane, since it may take up
/// other work of its pool while it waits for the sorting.
fn narrow(units: &[CachedUnit], selected: Selected, commit: &mut Commit) -> Vec<CachedUnit> {
    let rows: Vec<_> = match selected {
        Selected::Rows(rows) if rows.iter().map(Vec::len).sum::<usize>() > MAX_LISTED_ROWS => {
            rows.into_par_iter().map(RowRanges::from).collect()
        }
        Selected::Rows(rows) => rows.into_iter().map(RowRanges::from).collect(),
        Selected::Many(any) => units
            .iter()
            .zip(any)
            .map(|(unit, any)| if any { unit.work.rows.clone() } else { RowRanges::default() })
            .collect(),
    };
    let mut left = Vec::new();
    for (unit, rows) in units.iter().zip(rows) {
        commit.reads.push(unit.dealt_with(unit.work.rows.count() - rows.count(), rows.is_empty()));
        if !rows.is_empty() {
            let mut unit = unit.clone();
            unit.work.rows = rows;
            left.push(unit);
        }
    }
    left
}

fn result_bytes(scan: &Scan, units: &[CachedUnit]) -> usize {
    let spec = &scan.executor.compiled.spec;
    let decoded = decoded_bytes(spec, spec.output_columns()) as f64;
    units.iter().map(|unit| unit.work.rows.count() as f64 * (decoded + unit.row_bytes)).sum::<f64>() as usize
}

/// Whether the result is rows, for the host.
fn fetches_rows(scan: &Scan) -> bool {
    matches!(scan.executor.compiled.spec.output, Output::Rows(_)) && scan.executor.compiled.keeper.is_none()
}

fn can_gather(scan: &Scan, units: &[CachedUnit]) -> bool {
    fetches_rows(scan)
        && units.chunks(1).all(|unit| unit[0].cover == Cover::All && result_bytes(scan, unit) <= MAX_UNIT_BYTES)
}

fn gather(scan: &Scan, visit: &Visit, units: &[CachedUnit], mut commit: Commit) -> Option<Finished> {
    let spec = &*scan.executor.compiled.spec;
    let Output::Rows(projection) = &spec.output else { return None };
    let batches = on_a_lane(scan, |lane| tiles::gather(lane, (spec, projection), visit, units))?;
    let columns = &spec.output_columns() - &spec.filter_columns();
    commit.stats.gpu_cache_hits += units.iter().map(|unit| unit.entries(&columns)).sum::<u64>();
    commit.reads.extend(units.iter().map(|unit| unit.dealt_with(unit.work.rows.count(), true)));
    sifted(scan, batches, commit)
}

fn sifted(scan: &Scan, batches: Vec<RecordBatch>, mut commit: Commit) -> Option<Finished> {
    let compiled = &scan.executor.compiled;
    let batches = compiled.sieve.sift(&compiled.spec, batches, &mut commit.stats).ok()?;
    Some(scan.executor.finish(batches.into_iter().map(Placed::Host).collect(), commit))
}

/// The last part has `commit` as its marker.
fn gather_in_parts(scan: &Arc<Scan>, units: Vec<CachedUnit>, commit: Commit) -> Vec<Planned> {
    let mut parts: Vec<(usize, Vec<CachedUnit>)> = Vec::new();
    for unit in units {
        let bytes = result_bytes(scan, std::slice::from_ref(&unit));
        match parts.last_mut() {
            Some((total, part)) if *total + bytes <= PART_BYTES => {
                *total += bytes;
                part.push(unit);
            }
            _ => parts.push((bytes, vec![unit])),
        }
    }
    let mut last = Some(commit);
    let step = |(bytes, units): (usize, Vec<CachedUnit>)| {
        let commit = last.take().unwrap_or_else(|| marker_after(&units));
        Planned::Step(Step::Other(bytes, gather_or_read(scan.clone(), Arc::new(units), commit).boxed()))
    };
    let mut steps: Vec<Planned> = parts.into_iter().rev().map(step).collect();
    steps.reverse();
    steps
}

async fn gather_or_read(scan: Arc<Scan>, units: Arc<Vec<CachedUnit>>, commit: Commit) -> Result<Finished> {
    let (part, marker) = (units.clone(), commit.clone());
    if let Some(finished) = on_the_pool(&scan, move |scan, visit| gather(scan, visit, &part, marker)).await {
        return Ok(finished);
    }
    let mut all = Finished { events: Vec::new(), bytes: 0 };
    for unit in unbound(units.to_vec(), commit, Sizing::BytesLeft(0)) {
        let own = scan.clone();
        for task in scan.executor.pipeline.metadata_pool.run(move || own.bind(unit)).await? {
            let Finished { mut events, bytes } = scan.clone().start(task).await?;
            all.events.append(&mut events);
            all.bytes += bytes;
        }
    }
    Ok(all)
}

/// For ordinary tasks. The last has `commit` as its marker.
fn unbound(units: Vec<CachedUnit>, commit: Commit, sizing: Sizing) -> impl Iterator<Item = Unbound> {
    let markers = std::iter::repeat_n(None, units.len().saturating_sub(1)).chain([Some(commit)]);
    let unbound =
        move |(CachedUnit { at, work, .. }, marker)| Unbound { at, work, sizing, has_cached_filter: true, marker };
    units.into_iter().zip(markers).map(unbound)
}
