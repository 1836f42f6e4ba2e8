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

use futures::FutureExt;
use pagescan_format::rows::RowRanges;
use pagescan_kernels::Lane;
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::reads::SliceReads;
use pagescan_protocol::work::{Commit, Output, Position};
use rayon::prelude::*;

use super::execute::Finished;
use super::size::decoded_bytes;
use super::steps::{Scan, Sizing, Step};
use crate::gpu::cache::Visit;
use crate::gpu::tiles::{self, CachedUnit, Cover, Selected};
use crate::gpu::{Programs, Stop};
use crate::runtime::pool::in_parallel;
use crate::runtime::timeline;
use crate::task::Task;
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

enum Outcome {
    Finished(Finished),
    /// The units that may have a row, and the marker for all. With `true`, all their rows pass the filter.
    Left(Vec<CachedUnit>, Commit, bool),
}

/// From these units on, the scan has `bytes_left` stored bytes.
pub async fn plan(scan: Arc<Scan>, units: Vec<CachedUnit>, bytes_left: u64) -> Result<Vec<Step>> {
    let (next, units) = (after(&units), Arc::new(units));
    let (own, surveyed) = (scan.clone(), units.clone());
    let outcome = on_a_lane(&scan, move |lane, programs, visit| run(&own, lane, programs, visit, &surveyed)).await;
    let nothing = || Commit { next, stats: Stats::default(), reads: Vec::new() };
    match outcome.unwrap_or_else(|| Outcome::Left(units.to_vec(), nothing(), false)) {
        Outcome::Finished(finished) => Ok(vec![Step::Other(finished.bytes, std::future::ready(Ok(finished)).boxed())]),
        Outcome::Left(units, commit, true) if can_gather(&scan, &units) => Ok(gather_in_parts(&scan, units, commit)),
        Outcome::Left(units, commit, is_exact) => {
            let few = is_exact && units.iter().map(|unit| unit.work.rows.count()).sum::<u64>() <= SCATTERED_ROWS;
            let sizing = if few { Sizing::Scattered } else { Sizing::BytesLeft(bytes_left) };
            Ok(tasks(&scan, units, commit, sizing).await?.into_iter().map(Step::Task).collect())
        }
    }
}

fn after(units: &[CachedUnit]) -> Position {
    Position { unit: units.last().map_or(0, |last| last.at + 1), row: 0 }
}

/// `None` if it did not work, for whatever reason. Cached work is short, so it goes ahead of large scans' tasks.
async fn on_a_lane<T: Send + 'static>(
    scan: &Arc<Scan>,
    work: impl FnOnce(&mut Lane, &Programs, &Visit) -> Result<Option<T>, Stop> + Send + 'static,
) -> Option<T> {
    let (gpu, own) =
        (scan.executor.pipeline.gpu().ok().filter(|_| scan.executor.compiled.programs.is_ok())?, scan.clone());
    let attempt = move || {
        tracing::trace!(target: MOMENTS, "cached work has its thread");
        let (_span, compiled) = (timeline::span("scan tiles"), &own.executor.compiled);
        let (Ok(gpu), Ok(programs), Some(visit)) = (own.executor.pipeline.gpu(), &compiled.programs, &compiled.cache)
        else {
            return Ok(None);
        };
        gpu.with_lane(|permit| work(permit.lane, programs, visit).or_else(|stop| stop.into_cpu_reason().map(|_| None)))?
    };
    let outcome = gpu.watchdog.unless_lost(gpu.pool.run(attempt)).await.ok()?;
    outcome.inspect_err(|error| tracing::debug!("not scanned from tiles: {error}")).ok()?
}

/// Runs the one kernel that covers all the units.
fn run(
    scan: &Scan,
    lane: &mut Lane,
    programs: &Programs,
    visit: &Visit,
    units: &[CachedUnit],
) -> Result<Option<Outcome>, Stop> {
    let (spec, is_whole) = (&*scan.executor.compiled.spec, units[0].cover == Cover::All);
    let mut commit = Commit { next: after(units), stats: Stats::default(), reads: Vec::new() };
    if let (Output::Aggregates(aggregation), Some(kernel), true) =
        (&spec.output, programs.aggregating_tiles(), is_whole)
    {
        let batches = tiles::aggregate(lane, (spec, aggregation), kernel, visit, units)?;
        let columns = &spec.filter_columns() | &spec.output_columns();
        commit.stats.gpu_cache_hits = units.iter().map(|unit| unit.entries(&columns)).sum();
        commit.reads = units.iter().map(|unit| dealt_with(unit, unit.work.rows.count(), true)).collect();
        return Ok(batches.map(|batches| Outcome::Finished(scan.executor.finish(batches, commit))));
    }
    let (left, is_exact) = match programs.selecting_tiles() {
        // Where pages are to be read anyway, the kernel is not worth waiting for.
        Some(kernel) if is_whole || scan.executor.pipeline.has_or_compiles(kernel) => {
            let gathers = is_whole && matches!(spec.output, Output::Rows(_));
            let max_rows = if gathers { MAX_GATHERED_ROWS } else { MAX_LISTED_ROWS };
            let Some(selected) = tiles::select(lane, spec, kernel, visit, units, max_rows)? else { return Ok(None) };
            let (columns, is_exact) = (spec.filter_columns(), matches!(selected, Selected::Rows(_)));
            commit.stats.gpu_cache_hits = units.iter().map(|unit| unit.entries(&columns)).sum();
            (narrow(units, selected, &mut commit), is_exact)
        }
        _ => (units.to_vec(), spec.filter.is_none()),
    };
    // A lookup ends here, without waking another thread.
    let is_small = || is_exact && can_gather(scan, &left) && result_bytes(scan, &left) <= PART_BYTES;
    Ok(Some(match left.is_empty() {
        true => Outcome::Finished(scan.executor.finish(Vec::new(), commit)),
        false if is_small() => return Ok(gather(scan, lane, visit, &left, commit)?.map(Outcome::Finished)),
        false => Outcome::Left(left, commit, is_exact),
    }))
}

/// The report of rows for which no page was read.
fn dealt_with(unit: &CachedUnit, rows: u64, first: bool) -> SliceReads {
    let (ordinal, row_group) = (unit.work.ordinal, unit.work.row_group);
    SliceReads { ordinal, file: unit.work.file.path.clone(), row_group, first, rows, strips: Vec::new() }
}

/// What is left of the units. The marker reports the rest.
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
        commit.reads.push(dealt_with(unit, unit.work.rows.count() - rows.count(), rows.is_empty()));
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

fn can_gather(scan: &Scan, units: &[CachedUnit]) -> bool {
    matches!(scan.executor.compiled.spec.output, Output::Rows(_))
        && units.chunks(1).all(|unit| unit[0].cover == Cover::All && result_bytes(scan, unit) <= MAX_UNIT_BYTES)
}

fn gather(
    scan: &Scan,
    lane: &mut Lane,
    visit: &Visit,
    units: &[CachedUnit],
    mut commit: Commit,
) -> Result<Option<Finished>, Stop> {
    let spec = &*scan.executor.compiled.spec;
    let Output::Rows(projection) = &spec.output else { return Ok(None) };
    let batches = tiles::gather(lane, (spec, projection), visit, units)?;
    let columns = &spec.output_columns() - &spec.filter_columns();
    commit.stats.gpu_cache_hits += units.iter().map(|unit| unit.entries(&columns)).sum::<u64>();
    commit.reads.extend(units.iter().map(|unit| dealt_with(unit, unit.work.rows.count(), true)));
    Ok(batches.map(|batches| scan.executor.finish(batches, commit)))
}

/// The last part has `commit` as its marker.
fn gather_in_parts(scan: &Arc<Scan>, units: Vec<CachedUnit>, commit: Commit) -> Vec<Step> {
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
        let commit =
            last.take().unwrap_or_else(|| Commit { next: after(&units), stats: Stats::default(), reads: Vec::new() });
        Step::Other(bytes, gather_or_read(scan.clone(), Arc::new(units), commit).boxed())
    };
    let mut steps: Vec<Step> = parts.into_iter().rev().map(step).collect();
    steps.reverse();
    steps
}

async fn gather_or_read(scan: Arc<Scan>, units: Arc<Vec<CachedUnit>>, commit: Commit) -> Result<Finished> {
    let (own, part, marker) = (scan.clone(), units.clone(), commit.clone());
    if let Some(finished) = on_a_lane(&scan, move |lane, _, visit| gather(&own, lane, visit, &part, marker)).await {
        return Ok(finished);
    }
    let mut all = Finished { events: Vec::new(), bytes: 0 };
    for task in tasks(&scan, units.to_vec(), commit, Sizing::BytesLeft(0)).await? {
        let Finished { mut events, bytes } = scan.clone().start(task).await?;
        all.events.append(&mut events);
        all.bytes += bytes;
    }
    Ok(all)
}

/// Ordinary tasks for some units. The last has `commit` as its marker.
async fn tasks(scan: &Arc<Scan>, units: Vec<CachedUnit>, commit: Commit, sizing: Sizing) -> Result<Vec<Task>> {
    let own = scan.clone();
    let bind = move || in_parallel(units, |unit, _| own.bind(unit.at, &unit.work, sizing));
    let (tasks, _) = scan.executor.pipeline.metadata_pool.run_at(scan.priority, bind).await?;
    let mut tasks: Vec<Task> = tasks.into_iter().flatten().collect();
    if scan.executor.compiled.programs.is_ok() {
        // The filter itself costs less than reading a dictionary to try it on.
        tasks.iter().flat_map(|task| &task.slices).for_each(|slice| _ = slice.unit.may_match.set(Ok(true)));
    }
    if let Some(last) = tasks.last_mut() {
        (last.next, last.ruled_out) = (commit.next, commit.reads);
        last.stats.add(&commit.stats);
    }
    Ok(tasks)
}
