//! Prunes by column indexes. Columns' pages need not line up: the filter is judged between every two
//! neighbouring page boundaries of any of its columns.

use std::sync::Arc;

use pagescan_shared::holder::ChunkIndex;
use pagescan_shared::ids::{ChunkId, PageId};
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

fn narrow(pruner: &Pruner<'_>, candidate: &mut Candidate, indexes: &Indexes) {
    let bounds = pruner.bounds(candidate.file);
    let mut zones = pruner.zones(&bounds, candidate);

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
