//! How much memory an attempt at a stage gets.
//!
//! How many rows, groups or bytes of text a stage gives is known only when it has run. So it starts with a guess. If that
//! is too small, its kernels halt, and how far they came tells how much the next attempt needs.

use pagescan_kernels::abi::{Cell, Halt, Part, Tally};

use super::plan::{Flow, Sink, Stage};
use super::sinks::SET_WORDS;
use crate::gpu::heap::Heap;
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

/// The kernels number a table's rows in 32 bits, and its groups' slots too.
const MAX_ROWS: u64 = 1 << 31;
/// Slots must be cleared, so a stage that is quick to start again begins with room for only this many groups.
const FIRST_GROUPS: u64 = 1 << 20;
/// Of the memory that is left, what a first guess may take, and what any attempt may. Later stages need the rest.
const FIRST_SHARE: f64 = 0.08;
const LARGEST_SHARE: f64 = 0.65;
const TEXT_GUESS_BYTES: u64 = 32;
const MIN_TEXT_BYTES: u64 = 256 << 10;
const FIRST_SCRATCH_BYTES: u32 = 256;
const MAX_SCRATCH_BYTES: u32 = 256 << 10;
/// Each key in a range gets a row of its own if that makes at most so many for each of the sources' rows.
const PLACES_PER_ROW: u64 = 4;

/// What an attempt is to read.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub source_rows: u64,
    /// About one row in so many is read.
    pub step: u32,
    /// Another attempt would then be slow.
    pub reads_pages: bool,
    pub part: Part,
    /// Where the only key of the groups is likely to lie.
    pub key_range: Option<[i64; 2]>,
    /// The rows that the target starts with.
    pub first_rows: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub rows: u64,
    pub text_bytes: u64,
    /// For each thread.
    pub scratch_bytes: u32,
    /// Whether each key in the load's range has a row of its own.
    pub is_dense: bool,
    pub load: Load,
}

/// The words in a row of each hash table that a stage has.
pub fn hash_tables(stage: &Stage) -> Vec<usize> {
    let sets = stage.layout.columns.iter().filter(|column| column.is_distinct).map(|_| SET_WORDS);
    match stage.sink {
        Sink::Groups(_) => [stage.layout.words()].into_iter().chain(sets).collect(),
        _ => Vec::new(),
    }
}

/// What each row of room takes. A group has one and a half slots, and a build side's row up to six words of index.
fn row_bytes(stage: &Stage) -> u64 {
    let hashed = hash_tables(stage).into_iter().skip(usize::from(matches!(stage.sink, Sink::Groups(0))));
    match stage.sink {
        Sink::Groups(_) => hashed.map(|words| 8 * words as u64 + 12).sum::<u64>().max(1),
        Sink::Indexed { .. } => stage.layout.row_bytes() as u64 + 24,
        _ => stage.layout.row_bytes() as u64,
    }
}

impl Room {
    pub fn guess(stage: &Stage, heap: &Heap, load: Load) -> Self {
        let is_whole = load.part.mask == 0;
        let share = (heap.room() as f64 * if is_whole { FIRST_SHARE } else { LARGEST_SHARE }) as u64;
        let texts =
            stage.layout.columns.iter().filter(|column| column.cell == Cell::Text || column.is_distinct).count();
        let row_text = if load.reads_pages || !is_whole { texts as u64 * TEXT_GUESS_BYTES } else { 0 };
        let likely = load
            .source_rows
            .min(2 * load.source_rows / u64::from(load.step))
            .min(share / (row_bytes(stage) + row_text));
        let rows = match stage.sink {
            Sink::Marks => 0,
            Sink::Groups(0) if hash_tables(stage).len() == 1 => 1,
            _ if stage.is_row_for_row() => load.source_rows,
            Sink::Groups(_) if is_whole && !load.reads_pages => likely.min(FIRST_GROUPS),
            _ => (likely + u64::from(load.first_rows)).min(MAX_ROWS),
        };
        let text_bytes = if texts == 0 { 0 } else { (rows * row_text).max(MIN_TEXT_BYTES) };
        Self { rows, text_bytes, scratch_bytes: FIRST_SCRATCH_BYTES, is_dense: false, load }
    }

    /// How many rows it has if it is dense: one for each key in the range, and one for null.
    pub fn places(&self) -> Option<u64> {
        self.load.key_range.and_then(|[least, greatest]| greatest.abs_diff(least).checked_add(2))
    }

    /// `filled` is the share of the room for rows, and of that for text, that the attempt has used.
    pub fn grown(mut self, stage: &Stage, tally: Tally, filled: [f64; 2], heap: &Heap) -> Result<Self, Stop> {
        let has_halted = |halt: Halt| tally.halts & halt as u32 != 0;
        let (free, source_rows) =
            (LARGEST_SHARE * heap.room() as f64, self.load.source_rows + u64::from(self.load.first_rows));
        if has_halted(Halt::ScratchFull) {
            if tally.scratch_wanted > MAX_SCRATCH_BYTES {
                return Err(Stop::NeedsCpu(CpuReason::LongText));
            }
            return Ok(Self { scratch_bytes: tally.scratch_wanted.next_power_of_two(), ..self });
        } else if has_halted(Halt::OutOfRange) {
            return Ok(Self { is_dense: false, load: Load { key_range: None, ..self.load }, ..self });
        }
        let rows_full = has_halted(Halt::RowsFull) || has_halted(Halt::GroupsFull);
        let fits = |places: u64| {
            places <= MAX_ROWS.min(PLACES_PER_ROW * source_rows)
                && (places * stage.layout.row_bytes() as u64) < free as u64
        };
        if rows_full && !self.is_dense && hash_tables(stage).len() == 1 && self.places().is_some_and(fits) {
            return Ok(Self { is_dense: true, ..self });
        }

        let (before, to_come) = (self, 1.25 * source_rows as f64 / tally.rows.max(1) as f64);
        let grow = |size: u64, share: f64, is_full: bool| {
            (size as f64 * if is_full { to_come.max(4.0) } else { (share * to_come).max(1.0) }) as u64
        };
        // Most joins give no more rows than they get, so that is tried before anything larger.
        let may_exceed = self.rows >= source_rows && stage.flows.iter().any(Flow::may_multiply);
        let most = if may_exceed { MAX_ROWS } else { source_rows.min(MAX_ROWS) };
        self.rows = grow(self.rows.max(1), filled[0], rows_full).min(most).max(self.rows);
        self.text_bytes = grow(self.text_bytes, filled[1], has_halted(Halt::TextFull));
        let affordable = (free / (self.rows as f64 * row_bytes(stage) as f64 + self.text_bytes as f64)).min(1.0);
        [self.rows, self.text_bytes] = [(self.rows, before.rows), (self.text_bytes, before.text_bytes)]
            .map(|(size, least)| ((size as f64 * affordable) as u64).max(least));
        // Each attempt must gain a good deal, or all that it could ever need, so that there are few.
        let is_better = match rows_full {
            true => self.rows > before.rows && (self.rows == most || self.rows >= before.rows + before.rows / 2),
            false => self.text_bytes >= before.text_bytes + before.text_bytes / 2,
        };
        if is_better { Ok(self) } else { Err(Stop::NeedsCpu(CpuReason::OperatorMemory)) }
    }
}
