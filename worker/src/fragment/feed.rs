//! Gives a flow its rows: from a table, from the cache's tiles, from pages, or from the host.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use arrow::array::RecordBatch;
use futures::StreamExt;
use pagescan_format::types::Class;
use pagescan_kernels::Lane;
use pagescan_protocol::device;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::work::{ScanEvent, ScanRequest, ScanSpec, WorkUnit};

use super::context::{Context, cancelled};
use super::scans::{Scan, sample};
use super::tables::Tables;
use crate::gpu::fragment::{Flow, Kernel, Launcher, Rows, Source, Stage, Target, upload};
use crate::gpu::tiles::{CachedUnit, UnitTiles};
use crate::gpu::{Consumer, DeviceColumn, Stop, TileWork};
use crate::{Stats, scan};

/// One launch's list of tiles must fit a lane.
const UNITS_PER_LAUNCH: usize = 2048;

/// The memory that the tables' text lies in.
pub type Kept = Vec<Arc<dyn Any + Send + Sync>>;

enum Origin<'a> {
    /// With its rows or, if it is made in parts, those of its sources.
    Table(usize, u64),
    Host(&'a [RecordBatch]),
    Scan(Scan),
}

pub struct Feed<'a> {
    context: &'a Context,
    stage: &'a Stage,
    pub flow: &'a Flow,
    origin: Origin<'a>,
    /// What the scan has been pruned by.
    filter: Option<Expr>,
    /// Whether it reads a table that is made in parts.
    pub reads_parts: bool,
}

/// Runs a flow for the tasks of a scan.
struct ForTasks {
    launcher: Launcher,
    kernel: Kernel,
    /// Its receiver learns when no task is left that could launch.
    _alive: mpsc::Sender<()>,
}

impl Consumer for ForTasks {
    unsafe fn consume(
        &self,
        lane: &mut Lane,
        columns: &BTreeMap<usize, DeviceColumn>,
        rows: usize,
        is_filtered: bool,
    ) -> Result<(), Stop> {
        // SAFETY: the scan's output is what the flow reads, and the rest is the caller's promise.
        unsafe { self.launcher.run_arrays(lane, &self.kernel, columns, rows, is_filtered) }
    }
}

impl<'a> Feed<'a> {
    pub fn new(context: &'a Context, stage: &'a Stage, flow: &'a Flow, tables: &Tables) -> Self {
        let origin = match flow.source {
            Source::Table(table) => Origin::Table(table, tables.rows(table)),
            Source::Input(input) => Origin::Host(&context.request.inputs[input].1),
            Source::Scan(number) => Origin::Scan(context.scan(number, flow)),
        };
        Self {
            context,
            stage,
            flow,
            origin,
            filter: None,
            reads_parts: flow.tables().any(|table| tables.is_divided(table)),
        }
    }

    pub fn rows(&self) -> u64 {
        match &self.origin {
            Origin::Table(_, rows) => *rows,
            Origin::Host(batches) => batches.iter().map(|batch| batch.num_rows() as u64).sum(),
            Origin::Scan(scan) => scan.rows(),
        }
    }

    pub fn reads_pages(&self) -> bool {
        matches!(&self.origin, Origin::Scan(scan) if !scan.uncached.is_empty())
    }

    /// For a flow that can have no effect.
    pub fn skip(&mut self) -> Result<(), Stop> {
        if let Origin::Scan(scan) = std::mem::replace(&mut self.origin, Origin::Host(&[])) {
            let mut stats = Stats::default();
            stats.rows_pruned_by_dynamic_filter = scan.rows();
            self.context.report(scan.number, stats, Vec::new())?;
        }
        Ok(())
    }

    /// Only the rows that pass this matter. If `is_rare`, tasks apply it too, and so skip most pages of other columns.
    pub fn narrow(&mut self, filter: Option<Expr>, is_rare: bool) -> Result<(), Stop> {
        let (Origin::Scan(scan), Some(filter), context) = (&mut self.origin, filter, self.context) else {
            return Ok(());
        };
        if is_rare {
            let filter = Expr::all(scan.spec.filter.clone().into_iter().chain([filter.clone()]));
            scan.spec = Arc::new(ScanSpec { filter, ..ScanSpec::clone(&scan.spec) });
        }
        self.filter = Expr::all(self.filter.take().into_iter().chain([filter]));
        let Some(filter) = self.filter.clone().filter(|_| scan.spec.pruning) else { return Ok(()) };
        let (units, mut stats) = context.runtime.block_on(context.narrowing.narrow(scan.number, filter))?;
        let (before, left) = (scan.rows(), units.iter().map(|unit| unit.rows.count()).sum::<u64>());
        // Only what is read whole gets into the cache, which is worth more than skipping a few pages.
        if context.visit.is_none() || is_rare || left <= before / 2 {
            (scan.cached, scan.uncached, stats.rows_pruned_by_dynamic_filter) =
                (Vec::new(), units, before.saturating_sub(left));
            scan.survey(&context.pipeline, context.visit.as_ref());
        }
        context.report(scan.number, stats, Vec::new())
    }

    /// With a `step` above 1, about one row in so many. No launch is left when it returns.
    pub fn run(
        &self,
        lane: &mut Lane,
        target: &Target,
        tables: &Tables,
        step: u32,
        kept: &mut Kept,
    ) -> Result<(), Stop> {
        if self.context.events.is_closed() {
            return Err(cancelled());
        } else if self.rows() == 0 {
            return Ok(());
        }
        let launcher = Launcher::new(target, self.flow.probes().map(|probe| tables.made(probe.table)));
        let for_arrays = |lane: &Lane| self.context.kernel(lane, self.stage, self.flow, Rows::Arrays, self.reads_parts);
        match &self.origin {
            Origin::Table(table, _) => {
                let kernel = for_arrays(lane)?;
                lane.begin()?;
                // SAFETY: the table is the flow's source.
                unsafe { launcher.run_table(lane, &kernel, tables.made(*table), step) }
            }
            Origin::Host(batches) => {
                let (kernel, read) = (for_arrays(lane)?, self.flow.variables_read());
                batches.iter().step_by(step as usize).try_for_each(|batch| {
                    let columns = read.range(..batch.num_columns()).map(|&at| (at, at));
                    from_host(lane, &launcher, &kernel, batch, &Vec::from_iter(columns))
                })
            }
            Origin::Scan(scan) => {
                let units = [scan.uncached.clone(), self.run_tiles(lane, &launcher, scan, step, kept)?].concat();
                if units.is_empty() {
                    return Ok(());
                }
                let (alive, ended) = mpsc::channel();
                let tasks = Arc::new(ForTasks { launcher, kernel: for_arrays(lane)?, _alive: alive });
                let outcome = self.run_pages(lane, tasks, scan, sample(units, step), step == 1);
                _ = ended.recv();
                outcome
            }
        }
    }

    /// Returns the cached units that must be read as tasks after all.
    fn run_tiles(
        &self,
        lane: &mut Lane,
        launcher: &Launcher,
        scan: &Scan,
        step: u32,
        kept: &mut Kept,
    ) -> Result<Vec<WorkUnit>, Stop> {
        let works = |units: &[CachedUnit]| Vec::from_iter(units.iter().map(|unit| unit.work.clone()));
        let kernel =
            scan.tiles().and_then(|rows| self.context.kernel(lane, self.stage, self.flow, rows, self.reads_parts).ok());
        let (Some(kernel), Some(visit)) = (kernel, &self.context.visit) else { return Ok(works(&scan.cached)) };
        let (planes, mut evicted) = (&kernel.program.planes, Vec::new());
        let is_text = |(column, _): &(usize, usize)| {
            Class::of(scan.spec.columns.field(*column).data_type()) == Some(Class::Bytes)
        };
        for units in scan.cached.chunks(UNITS_PER_LAUNCH) {
            lane.begin()?;
            let Some(tiles) = UnitTiles::new(lane, &scan.spec, visit, units, (planes, TileWork::Strides))? else {
                evicted.append(&mut works(units));
                continue;
            };
            let tiles = Arc::new(tiles);
            kept.extend(planes.iter().any(is_text).then(|| tiles.clone() as _));
            // SAFETY: the kernel was made for these units' facts, and the tiles for its planes.
            unsafe { launcher.run_tiles(lane, &kernel, &tiles, step) }?;
        }
        Ok(evicted)
    }

    fn run_pages(
        &self,
        lane: &mut Lane,
        tasks: Arc<ForTasks>,
        scan: &Scan,
        units: Vec<WorkUnit>,
        is_whole: bool,
    ) -> Result<(), Stop> {
        let context = self.context;
        context.has_read_pages.set(true);
        let request = ScanRequest {
            query: context.request.query,
            spec: scan.spec.clone(),
            units,
            key_filters: Vec::new(),
            slow_start: false,
            requests_left: 1,
        };
        let columns = Vec::from_iter(scan.spec.output_columns().into_iter().zip(0..));
        let mut events = scan::run_into(context.pipeline.clone(), request, context.visit.clone(), tasks.clone());
        while let Some(event) = context.runtime.block_on(events.next()) {
            match event? {
                ScanEvent::Batch(batch) => from_host(lane, &tasks.launcher, &tasks.kernel, &batch, &columns)?,
                ScanEvent::OnDevice(_) => return Err(device::unasked().into()),
                ScanEvent::Commit(mut commit) => {
                    commit.stats.rows_returned = 0;
                    context.report(scan.number, commit.stats, if is_whole { commit.reads } else { Vec::new() })?;
                }
            }
        }
        Ok(())
    }

    /// Counts what no task has, once the stage has succeeded.
    pub fn report(&self) -> Result<(), Stop> {
        let Origin::Scan(scan) = &self.origin else { return Ok(()) };
        let (mut stats, columns) = (Stats::default(), &scan.spec.filter_columns() | &scan.spec.output_columns());
        stats.row_groups_read = scan.units().count() as u64;
        stats.gpu_cache_hits = scan.cached.iter().map(|unit| unit.entries(&columns)).sum();
        stats.gpu_cache_bytes = self.context.pipeline.cache().map_or(0, |cache| cache.held_bytes());
        let reads = scan.cached.iter().map(|unit| unit.dealt_with(unit.work.rows.count(), true));
        self.context.report(scan.number, stats, reads.collect())
    }
}

/// Each of `columns` is a variable, and where the batch has it. Its rows have passed any scan's filter.
fn from_host(
    lane: &mut Lane,
    launcher: &Launcher,
    kernel: &Kernel,
    batch: &RecordBatch,
    columns: &[(usize, usize)],
) -> Result<(), Stop> {
    lane.begin()?;
    let arrays = columns.iter().map(|&(variable, at)| Ok((variable, upload(lane, batch.column(at))?)));
    let arrays = arrays.collect::<Result<_, Stop>>()?;
    // SAFETY: those are the variables that the flow reads.
    unsafe { launcher.run_arrays(lane, kernel, &arrays, batch.num_rows(), true) }
}
