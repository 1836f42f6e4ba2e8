//! What a scan has read so far, in a size that does not depend on its table's. The figures of several nodes add up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use pagescan_format::ids::RowGroupId;
use pagescan_protocol::query_id::QueryId;
use pagescan_protocol::reads::{Leaf, SliceReads, Strip};
use pagescan_protocol::stats::Stats;
use serde::{Deserialize, Serialize};

use crate::runtime::query_id;

const MAX_BUCKETS: u64 = 160;
/// The first this many row groups that a scan reaches are kept page by page.
const MAX_DETAILS: usize = 12;

/// Names a scan on every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanTag {
    pub query: QueryId,
    pub scan: u64,
}

impl ScanTag {
    /// For a scan of the query that is being planned.
    pub fn fresh() -> Self {
        Self { query: query_id::being_planned(), scan: rand::random() }
    }
}

/// A table's row groups, in order, cut into buckets of about equal length.
#[derive(Debug, Clone, Copy)]
pub struct Buckets {
    pub row_groups: u64,
}

impl Buckets {
    pub fn count(self) -> u64 {
        self.row_groups.clamp(1, MAX_BUCKETS)
    }

    pub fn holding(self, ordinal: u64) -> u64 {
        (ordinal * self.count() / self.row_groups.max(1)).min(self.count() - 1)
    }

    pub fn row_groups_in(self, bucket: u64) -> Range<u64> {
        let first = |bucket: u64| (bucket * self.row_groups).div_ceil(self.count());
        first(bucket)..first(bucket + 1)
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
pub struct RowGroupDetail {
    pub file: Arc<str>,
    pub row_group: RowGroupId,
    pub strips: BTreeMap<Leaf, Strip>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ScanProgress {
    pub stats: Stats,
    /// Candidate rows that have been dealt with.
    pub rows: u64,
    /// For each bucket, the row groups that workers have reached.
    pub reached: BTreeMap<u64, u64>,
    /// By leaf and bucket.
    pub pages: BTreeMap<(Leaf, u64), PageCounts>,
    /// By the row group's position in the table.
    pub details: BTreeMap<u64, RowGroupDetail>,
}

impl ScanProgress {
    pub fn record(&mut self, buckets: Buckets, stats: &Stats, reads: &[SliceReads]) {
        self.stats.add(stats);
        self.rows += stats.rows_pruned_by_dynamic_filter;
        for slice in reads {
            let bucket = buckets.holding(slice.ordinal);
            self.rows += slice.rows;
            *self.reached.entry(bucket).or_default() += u64::from(slice.first);
            for &(leaf, Strip { pages, wanted, read }) in &slice.strips {
                let pages = if slice.first { pages } else { 0 };
                let counts = PageCounts { pages, wanted: wanted.count, read: read.count };
                self.pages.entry((leaf, bucket)).or_default().add(counts);
            }
            self.detail(slice.ordinal, &slice.file, slice.row_group, slice.strips.iter().copied());
        }
    }

    pub fn add(&mut self, other: &ScanProgress) {
        self.stats.add(&other.stats);
        self.rows += other.rows;
        other.reached.iter().for_each(|(&bucket, count)| *self.reached.entry(bucket).or_default() += count);
        other.pages.iter().for_each(|(&key, &counts)| self.pages.entry(key).or_default().add(counts));
        for (&ordinal, RowGroupDetail { file, row_group, strips }) in &other.details {
            self.detail(ordinal, file, *row_group, strips.iter().map(|(&leaf, &strip)| (leaf, strip)));
        }
    }

    /// A row group that has been left out once never comes in again, so those that stay are whole.
    fn detail(
        &mut self,
        ordinal: u64,
        file: &Arc<str>,
        row_group: RowGroupId,
        strips: impl Iterator<Item = (Leaf, Strip)>,
    ) {
        let is_past = |(&last, _): (&u64, _)| ordinal > last;
        if self.details.len() == MAX_DETAILS && self.details.last_key_value().is_some_and(is_past) {
            return;
        }
        let empty = || RowGroupDetail { file: file.clone(), row_group, strips: BTreeMap::new() };
        let detail = self.details.entry(ordinal).or_insert_with(empty);
        strips.for_each(|(leaf, strip)| detail.strips.entry(leaf).or_default().add(&strip));
        if self.details.len() > MAX_DETAILS {
            self.details.pop_last();
        }
    }
}

#[cfg(test)]
mod tests {
    use pagescan_format::ids::PageId;

    use super::*;

    #[test]
    fn a_million_row_groups_take_little_room_and_miss_no_page() {
        let (buckets, leaf) = (Buckets { row_groups: 1_000_000 }, Leaf { column: 0, nth: 0 });
        let (mut nodes, file) = ([ScanProgress::default(), ScanProgress::default()], Arc::<str>::from("t"));
        for ordinal in (0..buckets.row_groups).rev() {
            let read = if ordinal == 777_777 { &[PageId(1)][..] } else { &[] };
            let strips = vec![(leaf, Strip::new(3, &[PageId(1), PageId(2)], read))];
            let (file, row_group) = (file.clone(), RowGroupId(ordinal as u32));
            let slice = SliceReads { ordinal, file, row_group, first: true, rows: 10, strips };
            nodes[ordinal as usize % 2].record(buckets, &Stats::default(), &[slice]);
        }
        let [mut all, other] = nodes;
        all.add(&other);
        assert!(pagescan_protocol::flight::calls::encode(&all).unwrap().len() < 5000);
        assert_eq!((all.rows, Vec::from_iter(all.details.into_keys())), (10_000_000, Vec::from_iter(0..12)));
        for ((_, bucket), counts) in all.pages {
            let within = buckets.row_groups_in(bucket);
            let (count, read) = (within.end - within.start, within.contains(&777_777).into());
            assert_eq!(counts, PageCounts { pages: 3 * count, wanted: 2 * count, read });
        }
    }
}
