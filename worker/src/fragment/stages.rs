//! Runs a fragment's stages, one after another.

use std::sync::Arc;

use pagescan_kernels::Lane;
use pagescan_kernels::abi::Part;
use pagescan_protocol::query_id::MOMENTS;

use super::context::Context;
use super::feed::{Feed, Kept};
use super::narrow;
use super::tables::Tables;
use crate::gpu::Heap;
use crate::gpu::Stop;
use crate::gpu::fragment::{Load, Outcome, Room, Sink, Stage, Table, Target, index, sort};
use crate::runtime::timeline;
use crate::task::CpuReason;

/// The fewest rows that are sampled for a threshold.
const MIN_SAMPLE_ROWS: u64 = 1 << 16;
/// A sample pays if it is at most one part in so many.
const MIN_SAMPLE_STEP: u64 = 4;
/// Each part reads the sources again, so beyond this many the CPU is no slower.
const MAX_PARTS: u32 = 64;
/// Parts are made again for each part of another table, so their number has a limit for the whole fragment too.
const MAX_PARTS_IN_ALL: u32 = 4 * MAX_PARTS;
const WHOLE: Part = Part { mask: 0, value: 0 };

pub struct Finished {
    pub table: Table,
    pub columns: Vec<usize>,
    _kept: Kept,
}

struct Runner<'a> {
    lane: &'a mut Lane,
    context: &'a Context,
    heap: &'a Arc<Heap>,
    tables: Tables,
    kept: Kept,
    parts_made: u32,
}

pub fn run(lane: &mut Lane, context: &Context) -> Result<Finished, Stop> {
    let heap = context.pipeline.gpu().map_err(Stop::NeedsCpu)?.heap();
    let (mut runner, stages) = (
        Runner { lane, context, heap, tables: Tables::default(), kept: Vec::new(), parts_made: 0 },
        &context.plan.stages,
    );
    for (at, stage) in stages.iter().enumerate() {
        let _span = timeline::span("stage");
        runner.tables.free_before(at, stages);
        match runner.stage(stage, WHOLE) {
            Err(Stop::NeedsCpu(CpuReason::OperatorMemory))
                if stage.can_be_divided() && !runner.reads_unsteady_rows(stage) =>
            {
                let feeds = stage.flows.iter().map(|flow| Feed::new(context, stage, flow, &runner.tables));
                let rows = feeds.map(|feed| feed.rows()).sum();
                runner.tables.divided.insert(at, rows);
            }
            table => _ = runner.tables.made.insert(at, table?),
        }
        tracing::trace!(target: MOMENTS, "stage {at} has ended");
    }
    context.compile_for_next_time();
    let (_, table) = runner.tables.made.pop_last().expect("the last stage makes rows, which cannot be divided");
    Ok(Finished { table, columns: context.plan.result.clone(), _kept: runner.kept })
}

fn halves(Part { mask, value }: Part) -> [Part; 2] {
    [value, value + mask + 1].map(|value| Part { mask: 2 * mask + 1, value })
}

impl Runner<'_> {
    /// A divided table is made again for each part of its reader, and its float totals would differ in their last digits.
    /// A row could then fall into no part, or into two.
    fn reads_unsteady_rows(&self, stage: &Stage) -> bool {
        let has_float_totals = |table: usize| self.context.plan.stages[table].layout.has_float_totals();
        self.tables.divided.keys().any(|&table| stage.reads(table) && has_float_totals(table))
    }

    fn stage(&mut self, stage: &Stage, part: Part) -> Result<Table, Stop> {
        let (plan, mut feeds) = (&self.context.plan, Vec::new());
        for flow in &stage.flows {
            let mut feed = Feed::new(self.context, stage, flow, &self.tables);
            if narrow::finds_nothing(plan, flow, &self.tables) {
                feed.skip()?;
            } else if feed.reads_pages() {
                feed.narrow(narrow::by_joins(self.lane, plan, flow, &self.tables)?, false)?;
            }
            feeds.push(feed);
        }
        let best = self.threshold(stage, &mut feeds)?;
        let mut table = self.fill(stage, &feeds, (1, part), best.as_ref())?;
        feeds.iter().try_for_each(Feed::report)?;
        if let Sink::Indexed { keys, nulls_match, has_marks } = &stage.sink {
            table.index = Some(index(self.lane, self.heap, &table, keys, (*nulls_match, *has_marks))?);
        }
        Ok(table)
    }

    /// For a sort with a limit, the top rows of a sample, if it has enough of them. No row that sorts after them is
    /// among the top rows of all, so the scans are pruned by them too.
    fn threshold(&mut self, stage: &Stage, feeds: &mut [Feed<'_>]) -> Result<Option<Table>, Stop> {
        let Sink::Sorted { ref keys, limit: Some(limit @ 1..) } = stage.sink else { return Ok(None) };
        let (column, order) = keys[0];
        let is_full = |best: &Table| u64::from(best.count) == limit;
        // The larger the sample, the fewer other rows sort before its last. This makes the two equally many.
        let step = |feed: &Feed<'_>| {
            let step = feed.rows() / feed.rows().saturating_mul(limit).isqrt().max(MIN_SAMPLE_ROWS);
            if feed.reads_parts { step.max(MIN_SAMPLE_STEP) } else { step }
        };
        if let Some(scout) =
            stage.scout.as_ref().filter(|_| feeds[0].reads_pages() && step(&feeds[0]) >= MIN_SAMPLE_STEP)
            && let Some(best) = Some(self.stage(scout, WHOLE)?).filter(is_full)
        {
            let flow = feeds[0].flow;
            feeds[0]
                .narrow(narrow::by_threshold(self.lane, flow, (&flow.columns[column], order), (&best, 0))?, true)?;
        }
        if step(&feeds[0]) < MIN_SAMPLE_STEP {
            return Ok(None);
        }
        let best = Some(self.fill(stage, &feeds[..1], (step(&feeds[0]) as u32, WHOLE), None)?).filter(is_full);
        for (feed, best) in feeds.iter_mut().filter(|feed| feed.reads_pages()).zip(best.iter().cycle()) {
            let key = &feed.flow.columns[column];
            feed.narrow(narrow::by_threshold(self.lane, feed.flow, (key, order), (best, column))?, false)?;
        }
        Ok(best)
    }

    /// Runs the flows, with one row in `step`, until they have had room. A sorted stage is then sorted.
    fn fill(
        &mut self,
        stage: &Stage,
        feeds: &[Feed<'_>],
        (step, part): (u32, Part),
        best: Option<&Table>,
    ) -> Result<Table, Stop> {
        let load = Load {
            source_rows: feeds.iter().map(Feed::rows).sum(),
            step,
            reads_pages: feeds.iter().any(Feed::reads_pages),
            part,
            key_range: narrow::key_range(self.context, stage, &self.tables),
            first_rows: best.map_or(0, |best| best.count),
        };
        let mut room = Room::guess(stage, self.heap, load);
        let table = loop {
            let mut target = Target::new(self.lane, self.heap, stage, room)?;
            best.map_or(Ok(()), |best| target.follow(self.lane, stage, best))?;
            let failure = feeds.iter().try_for_each(|feed| self.flow(feed, &target, step)).err();
            match target.finish(self.lane, self.heap, stage, failure)? {
                Outcome::Filled(table) => break table,
                Outcome::TooSmall(larger) => room = larger,
            }
            tracing::trace!(target: MOMENTS, "the stage starts again with room for {} rows", room.rows);
        };
        tracing::trace!(target: MOMENTS, "the flows have given {} rows", table.count);
        self.kept.extend(table.text.clone().map(|text| text as _));
        match &stage.sink {
            Sink::Sorted { keys, limit } => sort(self.lane, self.heap, table, keys, *limit),
            _ => Ok(table),
        }
    }

    /// Runs a flow, and that once for each part of a divided table that it reads. A sample takes only one part.
    fn flow(&mut self, feed: &Feed<'_>, target: &Target, step: u32) -> Result<(), Stop> {
        let Some(number) = feed.flow.tables().find(|number| !self.tables.made.contains_key(number)) else {
            return feed.run(self.lane, target, &self.tables, step, &mut self.kept);
        };
        let (mut waiting, kept) = (Vec::from(halves(WHOLE)), self.kept.len());
        while let Some(part) = waiting.pop() {
            self.parts_made += 1;
            if self.parts_made > MAX_PARTS_IN_ALL {
                return Err(Stop::NeedsCpu(CpuReason::TooManyParts));
            }
            match self.stage(&self.context.plan.stages[number], part) {
                Err(Stop::NeedsCpu(CpuReason::OperatorMemory)) if part.mask + 1 < MAX_PARTS => {
                    // The other parts of its size are about as large.
                    let too_large = waiting.extract_if(.., |other| other.mask == part.mask).chain([part]);
                    let smaller = Vec::from_iter(too_large.flat_map(halves));
                    waiting.extend(smaller);
                }
                Err(Stop::NeedsCpu(CpuReason::OperatorMemory)) => return Err(Stop::NeedsCpu(CpuReason::TooManyParts)),
                table => {
                    self.tables.made.insert(number, table?);
                    let outcome = self.flow(feed, target, step);
                    self.tables.made.remove(&number);
                    self.kept.truncate(kept);
                    if outcome.is_err() || step > 1 {
                        return outcome;
                    }
                }
            }
            self.kept.truncate(kept);
        }
        Ok(())
    }
}
