//! A flow's scan: what it reads, and which of its units the cache holds.

use std::sync::Arc;

use pagescan_format::rows::RowRanges;
use pagescan_protocol::fragment::FragmentScan;
use pagescan_protocol::work::{Output, ScanSpec, WorkUnit};

use crate::Stats;
use crate::gpu::Facts;
use crate::gpu::cache::Visit;
use crate::gpu::fragment::{Flow, Rows};
use crate::gpu::tiles::{CachedUnit, Cover, Survey};
use crate::scan::Pipeline;
use crate::task::unit::Unit;

/// A sample of pages comes from this many places, since each costs a page of every column.
const SAMPLED_PLACES: usize = 4;

pub struct Scan {
    pub number: usize,
    /// Its output is what the flow reads beside the filter.
    pub spec: Arc<ScanSpec>,
    pub cached: Vec<CachedUnit>,
    pub uncached: Vec<WorkUnit>,
}

impl Scan {
    pub fn new(number: usize, scan: &FragmentScan, flow: &Flow) -> Self {
        let read = flow.variables_read().into_iter().filter(|&at| at < scan.spec.columns.fields().len());
        let spec = Arc::new(ScanSpec { output: Output::Rows(read.collect()), ..ScanSpec::clone(&scan.spec) });
        Self { number, spec, cached: Vec::new(), uncached: scan.units.clone() }
    }

    /// Sets aside the units whose columns are all cached.
    pub fn survey(&mut self, pipeline: &Pipeline, visit: Option<&Visit>) {
        let Some(visit) = visit else { return };
        let mut survey = Survey::new(&self.spec, visit, &pipeline.metadata);
        for (at, work) in std::mem::take(&mut self.uncached).into_iter().enumerate() {
            match survey.look_up(at, work) {
                Ok(unit) if unit.cover == Cover::All => self.cached.push(unit),
                Ok(CachedUnit { work, .. }) | Err(work) => self.uncached.push(work),
            }
        }
    }

    pub fn units(&self) -> impl Iterator<Item = &WorkUnit> {
        self.cached.iter().map(|unit| &unit.work).chain(&self.uncached)
    }

    pub fn rows(&self) -> u64 {
        self.units().map(|unit| unit.rows.count()).sum()
    }

    /// What the kernel for the cached units is made for, if there are any.
    pub fn tiles(&self) -> Option<Rows> {
        let stores_all = self.cached.iter().all(CachedUnit::stores_all);
        (!self.cached.is_empty()).then(|| Rows::Tiles(CachedUnit::facts_of_all(&self.cached), stores_all))
    }

    /// The same once the others are cached too, by the statistics of the first and the last of them.
    pub fn likely_tiles(&self, pipeline: &Pipeline, stats: &mut Stats) -> Option<Rows> {
        let (mut facts, mut stores_all) =
            (CachedUnit::facts_of_all(&self.cached), self.cached.iter().all(CachedUnit::stores_all));
        for work in [self.uncached.first()?, self.uncached.last()?] {
            let unit = Unit::bind(&pipeline.metadata, &self.spec, work, pipeline.pages(), stats).ok()?;
            facts = facts.and(Facts::guess(&self.spec, &unit));
            stores_all &=
                (&self.spec.filter_columns() | &self.spec.output_columns()).iter().all(|&at| unit.stored(at).is_some());
        }
        Some(Rows::Tiles(facts, stores_all))
    }
}

/// About one of the units' rows in `step`. It has the very first and the very last, where a sorted table has its top rows.
pub fn sample(units: Vec<WorkUnit>, step: u32) -> Vec<WorkUnit> {
    if step == 1 || units.is_empty() {
        return units;
    }
    let wanted = units.iter().map(|unit| unit.rows.count()).sum::<u64>() / u64::from(step) / SAMPLED_PLACES as u64 + 1;
    let mut chosen: Vec<(usize, RowRanges)> = Vec::new();
    for place in 0..SAMPLED_PLACES {
        let at = place * (units.len() - 1) / (SAMPLED_PLACES - 1);
        let (rows, count) = (&units[at].rows, units[at].rows.count());
        let start = count.saturating_sub(wanted) * place as u64 / (SAMPLED_PLACES as u64 - 1);
        if chosen.last().is_none_or(|(last, _)| *last != at) {
            chosen.push((at, RowRanges::default()));
        }
        let own = &mut chosen.last_mut().expect("one has been pushed").1;
        let after = if own.is_empty() { 0 } else { own.span().end };
        let part = rows.select(std::iter::once(start..count.min(start + wanted))).within(after..u64::MAX);
        part.ranges().iter().for_each(|range| own.push(range.clone()));
    }
    let shrink = |(at, rows): (usize, RowRanges)| {
        let share = |bytes: u64| (bytes as f64 * rows.count() as f64 / units[at].rows.count().max(1) as f64) as u64;
        WorkUnit {
            bytes: share(units[at].bytes),
            filter_bytes: share(units[at].filter_bytes),
            rows,
            ..units[at].clone()
        }
    };
    chosen.into_iter().map(shrink).collect()
}
