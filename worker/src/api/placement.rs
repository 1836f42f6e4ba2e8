//! Which of a worker's pipelines runs which units of a request.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::api::{CachedChunks, ScanStream};
use pagescan_protocol::fragment::{FragmentRequest, FragmentStream, Narrowing};
use pagescan_protocol::load::Load;
use pagescan_protocol::work::{FileVersion, ScanEvent, ScanRequest, WorkUnit};

use crate::fragment;
use crate::scan::{self, Pipeline};

/// Each with the stored bytes of the requests that it is running.
pub type Pipelines = [(Arc<Pipeline>, Load)];

/// What the pipelines have cached of these files.
pub fn cached(pipelines: &Pipelines, files: &[FileVersion]) -> Vec<(usize, CachedChunks)> {
    let of_file = |file: &FileVersion| {
        let mut held = CachedChunks::new();
        pipelines
            .iter()
            .filter_map(|(pipeline, _)| pipeline.cache())
            .for_each(|cache| cache.list(file.stamp, &mut held));
        held
    };
    files.iter().map(of_file).enumerate().filter(|(_, held)| !held.is_empty()).collect()
}

/// What they have cached of any file, by its stamp.
pub fn all_cached(pipelines: &Pipelines) -> BTreeMap<u64, CachedChunks> {
    let mut held = BTreeMap::new();
    pipelines.iter().filter_map(|(pipeline, _)| pipeline.cache()).for_each(|cache| cache.list_all(&mut held));
    held
}

/// A unit goes to the GPU that has any of its row group, so that all its columns come to lie together. The others go to
/// the pipeline with the least work.
pub fn run(pipelines: &Pipelines, mut request: ScanRequest) -> ScanStream {
    let rank = |&at: &usize| (pipelines[at].0.gpu().is_err(), pipelines[at].1.bytes());
    let lightest = (0..pipelines.len()).min_by_key(rank).unwrap_or(0);
    let start = |at: usize, request: ScanRequest| {
        let bytes = request.units.iter().map(|unit| unit.bytes).fold(1, u64::saturating_add);
        pipelines[at].1.under(bytes, scan::run(pipelines[at].0.clone(), request, None))
    };
    if pipelines.len() == 1 {
        return start(0, request).boxed();
    }
    let holds = |at: usize, unit: &WorkUnit| {
        pipelines[at].0.cache().is_some_and(|cache| cache.holds(unit.file.stamp, unit.row_group))
    };
    // Each with its pipeline, and its first unit's position.
    let mut runs: Vec<(usize, usize, Vec<WorkUnit>)> = Vec::new();
    for (position, unit) in std::mem::take(&mut request.units).into_iter().enumerate() {
        let home = (0..pipelines.len()).find(|&at| holds(at, &unit)).unwrap_or(lightest);
        match runs.last_mut() {
            Some((last, _, units)) if *last == home => units.push(unit),
            _ => runs.push((home, position, vec![unit])),
        }
    }
    let requests_left = request.requests_left.saturating_mul(runs.len() as u64);
    let started = runs.into_iter().map(|(home, first, units)| {
        let renumber = move |mut event: ScanEvent| {
            if let ScanEvent::Commit(commit) = &mut event {
                commit.next.unit += first;
            }
            event
        };
        start(home, ScanRequest { units, requests_left, ..request.clone() }).map_ok(renumber).boxed().into_future()
    });
    // The next runs are started while one is being sent.
    let begun = stream::iter(Vec::from_iter(started)).buffered(2 * pipelines.len());
    begun.flat_map(|(first, rest)| stream::iter(first).chain(rest)).boxed()
}

/// A fragment runs on one GPU: the one that has the most of its units cached, or else the one with the least work.
pub fn run_fragment(pipelines: &Pipelines, request: FragmentRequest, narrowing: Arc<dyn Narrowing>) -> FragmentStream {
    let units = || request.scans.iter().flat_map(|scan| &scan.units);
    let rank = |(pipeline, load): &&(Arc<Pipeline>, Load)| {
        let cache = pipeline.cache().filter(|_| pipelines.len() > 1);
        let held = cache.map_or(0, |cache| units().filter(|unit| cache.holds(unit.file.stamp, unit.row_group)).count());
        (pipeline.gpu().is_err(), Reverse(held), load.bytes())
    };
    let (pipeline, load) = pipelines.iter().min_by_key(rank).unwrap_or(&pipelines[0]);
    let bytes = units().map(|unit| unit.bytes).fold(1, u64::saturating_add);
    load.under(bytes, fragment::run(pipeline.clone(), request, narrowing, None)).boxed()
}
