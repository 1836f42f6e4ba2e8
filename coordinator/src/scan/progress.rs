//! What a scan has read so far, in a size that does not depend on its table's. Footprints from several nodes add up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use pagescan_format::ids::RowGroupId;
use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::reads::{Leaf, SliceReads, Strip};
use pagescan_protocol::stats::Stats;
use serde::{Deserialize, Serialize};

const MAX_STRETCHES: u64 = 160;
/// The first this many row groups that a scan reaches are kept page by page.
const MAX_CLOSE_UPS: usize = 12;

/// Names a scan on every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanTag {
    pub query: QueryId,
    pub scan: u64,
}

impl ScanTag {
    /// For a scan of the query that is being planned.
    pub fn fresh() -> Self {
        Self { query: crate::query::being_planned(), scan: rand::random() }
    }
}

/// A table's row groups, in order, cut into stretches of about equal length.
#[derive(Debug, Clone, Copy)]
pub struct Stretches {
    pub row_groups: u64,
}

impl Stretches {
    pub fn count(self) -> u64 {
        self.row_groups.clamp(1, MAX_STRETCHES)
    }

    pub fn holding(self, ordinal: u64) -> u64 {
        (ordinal * self.count() / self.row_groups.max(1)).min(self.count() - 1)
    }

    pub fn row_groups_in(self, stretch: u64) -> Range<u64> {
        let first = |stretch: u64| (stretch * self.row_groups).div_ceil(self.count());
        first(stretch)..first(stretch + 1)
    }
}

/// Data pages of the row groups that workers reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageCounts {
    pub pages: u64,
    /// Those that pruning left.
    pub wanted: u64,
    pub read: u64,
}

impl PageCounts {
    pub fn add(&mut self, other: PageCounts) {
        self.pages += other.pages;
        self.wanted += other.wanted;
        self.read += other.read;
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CloseUp {
    pub file: Arc<str>,
    pub row_group: RowGroupId,
    pub strips: BTreeMap<Leaf, Strip>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Footprint {
    pub stats: Stats,
    /// Candidate rows that have been dealt with.
    pub rows: u64,
    /// For each stretch, the row groups that workers have reached.
    pub reached: BTreeMap<u64, u64>,
    /// By leaf and stretch.
    pub pages: BTreeMap<(Leaf, u64), PageCounts>,
    /// By the row group's position in the table.
    pub close_ups: BTreeMap<u64, CloseUp>,
}

impl Footprint {
    pub fn record(&mut self, stretches: Stretches, stats: &Stats, reads: &[SliceReads]) {
        self.stats.add(stats);
        self.rows += stats.rows_pruned_by_dynamic_filter;
        for slice in reads {
            let stretch = stretches.holding(slice.ordinal);
            self.rows += slice.rows;
            *self.reached.entry(stretch).or_default() += u64::from(slice.first);
            for &(leaf, Strip { pages, wanted, read }) in &slice.strips {
                let pages = if slice.first { pages } else { 0 };
                let counts = PageCounts { pages, wanted: wanted.count, read: read.count };
                self.pages.entry((leaf, stretch)).or_default().add(counts);
            }
            self.close_up(slice.ordinal, &slice.file, slice.row_group, slice.strips.iter().copied());
        }
    }

    pub fn add(&mut self, other: &Footprint) {
        self.stats.add(&other.stats);
        self.rows += other.rows;
        other.reached.iter().for_each(|(&stretch, count)| *self.reached.entry(stretch).or_default() += count);
        other.pages.iter().for_each(|(&key, &counts)| self.pages.entry(key).or_default().add(counts));
        for (&ordinal, CloseUp { file, row_group, strips }) in &other.close_ups {
            self.close_up(ordinal, file, *row_group, strips.iter().map(|(&leaf, &strip)| (leaf, strip)));
        }
    }

    /// A row group that has been left out once never comes in again, so those that stay are whole.
    fn close_up(
        &mut self,
        ordinal: u64,
        file: &Arc<str>,
        row_group: RowGroupId,
        strips: impl Iterator<Item = (Leaf, Strip)>,
    ) {
        let is_past = |(&last, _): (&u64, _)| ordinal > last;
        if self.close_ups.len() == MAX_CLOSE_UPS && self.close_ups.last_key_value().is_some_and(is_past) {
            return;
        }
        let empty = || CloseUp { file: file.clone(), row_group, strips: BTreeMap::new() };
        let close_up = self.close_ups.entry(ordinal).or_insert_with(empty);
        strips.for_each(|(leaf, strip)| close_up.strips.entry(leaf).or_default().add(&strip));
        if self.close_ups.len() > MAX_CLOSE_UPS {
            self.close_ups.pop_last();
        }
    }
}

#[cfg(test)]
mod tests {
    use pagescan_format::ids::PageId;

    use super::*;

    #[test]
    fn a_million_row_groups_leave_a_small_footprint_that_misses_no_page() {
        let (stretches, leaf) = (Stretches { row_groups: 1_000_000 }, Leaf { column: 0, nth: 0 });
        let (mut nodes, file) = ([Footprint::default(), Footprint::default()], Arc::<str>::from("t"));
        for ordinal in (0..stretches.row_groups).rev() {
            let read = if ordinal == 777_777 { &[PageId(1)][..] } else { &[] };
            let strips = vec![(leaf, Strip::new(3, &[PageId(1), PageId(2)], read))];
            let (file, row_group) = (file.clone(), RowGroupId(ordinal as u32));
            let slice = SliceReads { ordinal, file, row_group, first: true, rows: 10, strips };
            nodes[ordinal as usize % 2].record(stretches, &Stats::default(), &[slice]);
        }
        let [mut all, other] = nodes;
        all.add(&other);
        assert!(pagescan_protocol::flight::calls::encode(&all).unwrap().len() < 5000);
        assert_eq!((all.rows, Vec::from_iter(all.close_ups.into_keys())), (10_000_000, Vec::from_iter(0..12)));
        for ((_, stretch), counts) in all.pages {
            let within = stretches.row_groups_in(stretch);
            let (count, read) = (within.end - within.start, within.contains(&777_777).into());
            assert_eq!(counts, PageCounts { pages: 3 * count, wanted: 2 * count, read });
        }
    }
}
