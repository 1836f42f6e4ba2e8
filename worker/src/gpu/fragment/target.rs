//! The memory that one attempt at a stage writes to.

use std::sync::Arc;

use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Fault, FlowArgs, GroupTable, Halt, Ptr, SHARED_TEXT_PARTS, THREADS, Tally};

use super::plan::{Sink, Stage};
use super::room::{Room, hash_tables};
use super::sort::sort_keys;
use super::table::Table;
use crate::gpu::heap::{Block, Heap};
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

/// The first groups have a copy of their states for each thread of a block, since they may be the only ones.
const HOT_GROUPS: u64 = 1024;
/// Those copies take at most one part in so many of the memory that is left.
const COPIES_SHARE: u64 = 16;
/// Counters lie this far apart, since each is fought over.
const COUNTER_BYTES: usize = 128;
const TEXT_COUNTER_BYTES: usize = (8 * (THREADS as usize + 1)).next_multiple_of(16);

pub struct Target {
    /// Those of a launch's arguments that concern the target.
    pub args: FlowArgs,
    pub groups: Vec<GroupTable>,
    room: Room,
    rows: Block,
    text: Option<Block>,
    _others: Vec<Block>,
}

pub enum Outcome {
    Filled(Table),
    /// The next attempt needs this.
    TooSmall(Room),
}

/// Half as many again as the groups.
fn slots_for(groups: u64) -> u64 {
    groups + groups / 2 + 1
}

impl Target {
    /// It has finished with the lane when it returns, so other lanes may use it.
    pub fn new(lane: &mut Lane, heap: &Arc<Heap>, stage: &Stage, room: Room) -> Result<Self, Stop> {
        lane.begin()?;
        let (device, tables) = (lane.device().clone(), hash_tables(stage));
        let is_one_group = matches!(stage.sink, Sink::Groups(0));
        let places = room.places().filter(|_| room.is_dense);
        let capacity = |table: usize| if table == 0 && is_one_group { 1 } else { places.unwrap_or(room.rows.max(1)) };
        let counter = |at: usize| (1 + at) * COUNTER_BYTES;
        let text_used = counter(tables.len().max(1));
        let mut cleared_bytes = text_used + TEXT_COUNTER_BYTES;
        let mut take = |bytes: u64| {
            cleared_bytes += (bytes as usize).next_multiple_of(16);
            cleared_bytes - (bytes as usize).next_multiple_of(16)
        };
        let copy_bytes = stage.layout.row_bytes() as u64 * u64::from(THREADS);
        let hot = match tables.is_empty() || room.is_dense {
            true => 0,
            false => capacity(0).min(HOT_GROUPS).min(heap.room() as u64 / COPIES_SHARE / copy_bytes),
        };
        let copies = take(hot * copy_bytes);
        let slots = Vec::from_iter(
            (0..tables.len()).map(|table| (!room.is_dense).then(|| take(8 * slots_for(capacity(table))))),
        );

        let (cleared, rows) = (
            heap.allocate(&device, cleared_bytes)?,
            heap.allocate(&device, capacity(0) as usize * stage.layout.row_bytes())?,
        );
        let text = (room.text_bytes > 0).then(|| heap.allocate(&device, room.text_bytes as usize)).transpose()?;
        let (start, mut others, mut groups) = (cleared.address(), vec![cleared], Vec::new());
        for (table, (words, slots)) in tables.into_iter().zip(slots).enumerate() {
            if table > 0 {
                others.push(heap.allocate(&device, capacity(table) as usize * 8 * words)?);
            }
            groups.push(GroupTable {
                rows: others.last().filter(|_| table > 0).unwrap_or(&rows).address(),
                slots: slots.map_or(Ptr::NULL, |slots| start.plus(slots)),
                count: start.plus(counter(table)),
                copies: start.plus(copies),
                slot_count: slots_for(capacity(table)) as u32,
                capacity: capacity(table) as u32,
                least: room.load.key_range.map_or(0, |[least, _]| least as u64),
                hot: hot as u32,
                unused: 0,
            });
        }
        // SAFETY: both blocks have just been given these sizes.
        unsafe {
            lane.clear(start, cleared_bytes)?;
            lane.clear(
                rows.address(),
                if is_one_group || room.is_dense { capacity(0) as usize * stage.layout.row_bytes() } else { 0 },
            )?;
        }
        lane.finish()?;
        let args = FlowArgs {
            target: rows.address(),
            target_count: start.plus(counter(0)),
            capacity: room.rows as u32,
            text: text.as_ref().map_or(Ptr::NULL, Block::address),
            text_used: start.plus(text_used),
            text_room: room.text_bytes / u64::from(THREADS + SHARED_TEXT_PARTS) / 8 * 8,
            scratch_room: room.scratch_bytes,
            tally: start,
            step: 1,
            part: room.load.part,
            ..FlowArgs::default()
        };
        Ok(Self { args, groups, room, rows, text, _others: others })
    }

    /// From now on it takes only rows that sort before the last of `best`, which are the top rows of a sample. Rows that
    /// tie with that one are not taken again, so it starts with the sample's. `best` must outlive the launches.
    pub fn follow(&mut self, lane: &mut Lane, stage: &Stage, best: &Table) -> Result<(), Stop> {
        let Sink::Sorted { keys, .. } = &stage.sink else { return Ok(()) };
        assert!((1..=self.args.capacity).contains(&best.count));
        let keyed = best.keyed(lane, &sort_keys(&stage.layout, keys))?;
        // SAFETY: the tables are of one stage, and there is room for all those rows.
        unsafe { lane.keep_ties(keyed, self.args.target, self.args.target_count) }?;
        self.args.threshold = best.row(best.count - 1);
        Ok(lane.finish()?)
    }

    /// Call it when no launch is left. If `failure` has ended the launches early, it is returned unless they had halted.
    pub fn finish(
        self,
        lane: &mut Lane,
        heap: &Arc<Heap>,
        stage: &Stage,
        failure: Option<Stop>,
    ) -> Result<Outcome, Stop> {
        lane.begin()?;
        let regions = [
            (self.args.tally, size_of::<Tally>()),
            (self.args.target_count, 4),
            (self.args.text_used, TEXT_COUNTER_BYTES),
        ];
        // SAFETY: they lie in the cleared block.
        let counters = unsafe { lane.download(&regions) }?;
        let (tally, count) = (counters[0].typed::<Tally>()[0], counters[1].typed::<u32>()[0]);
        if tally.halts & Halt::TooManyPairs as u32 != 0 {
            return Err(Stop::NeedsCpu(CpuReason::TooManyPairs));
        } else if tally.halts == Halt::NeedsCpu as u32 {
            return Err(Stop::NeedsCpu(CpuReason::Kernel(Fault::Overflow)));
        } else if tally.halts != 0 {
            let text = counters[2].typed::<u64>().iter().sum::<u64>() as f64 / self.room.text_bytes.max(1) as f64;
            let (room, rows) = (self.room, f64::from(count) / self.room.rows.max(1) as f64);
            drop(self);
            return room.grown(stage, tally, [rows, text], heap).map(Outcome::TooSmall);
        }
        failure.map_or(Ok(()), Err)?;
        let count = match stage.sink {
            Sink::Groups(0) => 1,
            _ if self.room.is_dense => self.groups[0].capacity,
            _ if stage.is_row_for_row() => self.room.load.source_rows as u32,
            _ => count,
        };
        if let Some(&groups) = self.groups.first().filter(|_| stage.layout.folds.iter().any(|&fold| fold != 0)) {
            // SAFETY: the table has counted its groups, and has the stage's layout.
            unsafe { lane.fold_copies(groups, count, &stage.layout.folds) }?;
            lane.finish()?;
        }
        let text = self.text.filter(|_| counters[2].typed::<u64>().iter().any(|&used| used > 0)).map(Arc::new);
        Ok(Outcome::Filled(Table {
            layout: stage.layout.clone(),
            rows: self.rows,
            count,
            text,
            part: self.room.load.part,
            index: None,
        }))
    }
}
