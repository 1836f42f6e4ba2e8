//! A task's rows are numbered densely across its slices. This maps pages, and the filter's verdicts, to those numbers.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};
use pagescan_format::rows::RowRanges;
use pagescan_kernels::abi::Span;

use crate::task::slice::Slice;

pub struct Candidates<'a> {
    slices: &'a [Slice],
    /// For each slice, the number of the first row of each of its ranges, and then of the row after them.
    starts: Vec<Vec<u32>>,
    pub count: usize,
}

impl<'a> Candidates<'a> {
    /// `None` if there are too many rows for the kernels' 32-bit numbers.
    pub fn new(slices: &'a [Slice]) -> Option<Self> {
        let total: u64 = slices.iter().map(|slice| slice.rows.count()).sum();
        let count = i32::try_from(total).ok()? as usize;
        let mut next = 0;
        let mut number = |slice: &Slice| {
            let mut starts = vec![next];
            for range in slice.rows.ranges() {
                next += (range.end - range.start) as u32;
                starts.push(next);
            }
            starts
        };
        Some(Self { slices, starts: slices.iter().map(&mut number).collect(), count })
    }

    pub fn of_slice(&self, slice: usize) -> Range<u32> {
        let starts = &self.starts[slice];
        starts[0]..starts[starts.len() - 1]
    }

    /// The candidates among a page's rows. Their numbers are consecutive.
    pub fn spans(&self, slice: usize, page: Range<u64>) -> impl Iterator<Item = Span> {
        let rows = &self.slices[slice].rows;
        rows.overlapping(&page).map(move |at| {
            let range = &rows.ranges()[at];
            let (start, end) = (range.start.max(page.start), range.end.min(page.end));
            let target = self.starts[slice][at] + (start - range.start) as u32;
            Span { start: (start - page.start) as u32, end: (end - page.start) as u32, target }
        })
    }
}

/// A bit for each candidate: whether it passed the filter.
pub struct Survivors {
    pub words: Vec<u32>,
    /// The bits set before each word, and then all of them.
    pub ranks: Vec<u32>,
}

impl Survivors {
    pub fn new(words: Vec<u32>) -> Self {
        let mut total = 0;
        let running = words.iter().map(|word| {
            total += word.count_ones();
            total
        });
        Self { ranks: std::iter::once(0).chain(running).collect(), words }
    }

    /// Those survivors that `kept` keeps, which has a bit for each of them.
    pub fn narrowed(&self, kept: &Survivors) -> Self {
        let narrow = |(&word, ranks): (&u32, &[u32])| {
            if kept.before(ranks[0]) == kept.before(ranks[1]) {
                return 0;
            }
            let bits = (0..32).map(|at| 1 << at).filter(|bit| word & bit != 0).zip(ranks[0] as usize..);
            bits.filter(|(_, rank)| kept.words[rank / 32] >> (rank % 32) & 1 != 0).map(|(bit, _)| bit).sum()
        };
        Self::new(self.words.iter().zip(self.ranks.windows(2)).map(narrow).collect())
    }

    pub fn count(&self) -> usize {
        self.ranks[self.words.len()] as usize
    }

    /// How many survivors precede a candidate.
    pub fn before(&self, candidate: u32) -> u32 {
        let word = candidate as usize / 32;
        let below = self.words.get(word).map_or(0, |bits| bits & ((1 << (candidate % 32)) - 1));
        self.ranks[word] + below.count_ones()
    }

    pub fn any_in(&self, span: Span) -> bool {
        self.before(span.target + (span.end - span.start)) > self.before(span.target)
    }

    /// The surviving source rows of a slice, whose candidates have these numbers.
    pub fn rows(&self, slice: &Slice, numbers: Range<u32>) -> RowRanges {
        let words = &self.words[numbers.start as usize / 32..(numbers.end as usize).div_ceil(32)];
        let bits = BooleanBuffer::new(Buffer::from_slice_ref(words), numbers.start as usize % 32, numbers.len());
        slice.rows.select(bits.set_slices().map(|(start, end)| start as u64..end as u64))
    }
}
