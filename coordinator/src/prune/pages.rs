//! Prunes by column indexes. Columns' pages need not line up: the filter is judged between every two
//! neighbouring page boundaries of any of its columns.

use std::sync::Arc;

use pagescan_shared::holder::ChunkIndex;
use pagescan_shared::ids::{ChunkId, PageId};
use pagescan_shared::prune::{Interval, Zone};
use pagescan_shared::rows::RowRanges;
use pagescan_shared::stats::Stats;

use super::{Bounds, Candidate, Pruner};

pub type Indexes = Vec<(ChunkId, Arc<ChunkIndex>)>;

/// The chunks whose column indexes could narrow a candidate.
pub fn useful_indexes(pruner: &Pruner<'_>, candidate: &Candidate) -> Vec<ChunkId> {
    let chunk = |bounds: &Bounds<'_>| match bounds {
        Bounds::Leaf(leaf) if !candidate.settled => Some(leaf.chunk(candidate.row_group))
            .filter(|&chunk| leaf.footer.chunk(chunk).column_index_offset().is_some()),
        _ => None,
    };
    pruner.bounds(candidate.file).iter().filter_map(chunk).collect()
}

/// `indexes` has an entry for each candidate.
pub fn prune(pruner: &Pruner<'_>, candidates: &mut Vec<Candidate>, indexes: &[Indexes], stats: &mut Stats) {
    for (candidate, indexes) in candidates.iter_mut().zip(indexes).filter(|(_, indexes)| !indexes.is_empty()) {
        let before = candidate.rows.count();
        narrow(pruner, candidate, indexes);
        stats.rows_pruned_by_page_index += before - candidate.rows.count();
        stats.row_groups_pruned_by_page_index += u64::from(candidate.rows.is_empty());
    }
    candidates.retain(|candidate| !candidate.rows.is_empty());
}

/// In an unsorted column, all pages' bounds have most values in common. If those values can match, no page can be
/// pruned, which this tells without judging each.
fn matches_on_every_page(pruner: &Pruner<'_>, bounds: &[Bounds<'_>], zones: &[Zone], indexes: &Indexes) -> bool {
    let common = |(bounds, whole): (&Bounds<'_>, &Zone)| {
        let Bounds::Leaf(leaf) = bounds else { return Some(whole.clone()) };
        let index = indexes.iter().find(|(chunk, _)| chunk.leaf == leaf.leaf).map(|(_, index)| index);
        let Some((index, pages)) = index.and_then(|index| Some((index, index.bounds.as_ref()?))) else {
            return Some(whole.clone());
        };
        let interval = |page: usize| {
            let rows = index.map.rows_of(PageId(page as u32));
            leaf.of_page(&pages[page], rows.end - rows.start).values
        };
        let [greatest_min, least_max] = (*index.tightest.get_or_init(|| {
            let all: Vec<Interval> = (0..pages.len()).map(interval).collect::<Option<_>>()?;
            let greatest_min = (0..all.len()).max_by_key(|&page| &all[page].min)?;
            Some([greatest_min, (0..all.len()).min_by_key(|&page| (all[page].max.is_none(), &all[page].max))?])
        }))?;
        let (min, max) = (interval(greatest_min)?.min, interval(least_max)?.max);
        let absent = whole.values.as_ref().and_then(|values| values.absent.clone());
        (max.is_none() || min <= max).then_some(Zone {
            null: false,
            nan: whole.nan,
            values: Some(Interval { min, max, absent }),
        })
    };
    let common: Option<Vec<Zone>> = bounds.iter().zip(zones).map(common).collect();
    common.is_some_and(|zones| pruner.predicate.judge(|column| &zones[column]).can_be_true)
}

fn narrow(pruner: &Pruner<'_>, candidate: &mut Candidate, indexes: &Indexes) {
    let bounds = pruner.bounds(candidate.file);
    let mut zones = pruner.zones(&bounds, candidate);
    if matches_on_every_page(pruner, &bounds, &zones, indexes) {
        return;
    }

    // Where each page starts, and what its column holds from there on.
    let mut changes = Vec::new();
    for (column, bounds) in bounds.iter().enumerate() {
        let Bounds::Leaf(leaf) = bounds else { continue };
        let Some((_, index)) = indexes.iter().find(|(chunk, _)| chunk.leaf == leaf.leaf) else { continue };
        for (page, stated) in index.bounds.iter().flatten().enumerate() {
            let rows = index.map.rows_of(PageId(page as u32));
            changes.push((
                rows.start,
                column,
                candidate.with_absent(column, leaf.of_page(stated, rows.end - rows.start)),
            ));
        }
    }
    if changes.is_empty() {
        return;
    }
    changes.sort_by_key(|(start, ..)| *start);

    let (mut matching, mut changes) = (RowRanges::default(), changes.into_iter().peekable());
    while let Some((start, column, zone)) = changes.next() {
        zones[column] = zone;
        let end = changes.peek().map_or(u64::MAX, |(next, ..)| *next);
        if start < end && pruner.predicate.judge(|column| &zones[column]).can_be_true {
            matching.push(start..end);
        }
    }
    candidate.rows = matching
        .ranges()
        .iter()
        .flat_map(|range| candidate.rows.within(range.clone()).ranges().to_vec())
        .collect::<Vec<_>>()
        .into();
}
