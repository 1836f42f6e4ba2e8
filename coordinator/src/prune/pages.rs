//! Prunes by column indexes. Columns' pages need not line up: the filter is judged between every two
//! neighbouring page boundaries of any of its columns.

use std::sync::Arc;

use pagescan_shared::holder::ChunkIndex;
use pagescan_shared::ids::{ChunkId, PageId};
use pagescan_shared::rows::RowRanges;

use super::Predicate;
use super::row_groups::{Candidate, bounds, zones};
use super::zone::Bounds;

/// The chunks whose column indexes could narrow a candidate.
pub fn useful_indexes(candidate: &Candidate<'_>, predicate: &Predicate<'_>) -> Vec<ChunkId> {
    let chunk = |bounds: &Bounds<'_>| match bounds {
        Bounds::Leaf(leaf) if !candidate.settled => Some(ChunkId { row_group: candidate.row_group, leaf: leaf.leaf }),
        _ => None,
    };
    let indexed = |&chunk: &ChunkId| candidate.file.footer.chunk(chunk).column_index_offset().is_some();
    bounds(candidate.file, predicate).iter().filter_map(chunk).filter(indexed).collect()
}

pub fn prune(candidate: &mut Candidate<'_>, predicate: &Predicate<'_>, indexes: &[(ChunkId, Arc<ChunkIndex>)]) {
    let bounds = bounds(candidate.file, predicate);
    let mut zones = zones(&bounds, candidate.row_group);

    // Where each page starts, and what its column holds from there on.
    let mut changes = Vec::new();
    for (column, bounds) in bounds.iter().enumerate() {
        let Bounds::Leaf(leaf) = bounds else { continue };
        let Some((_, index)) = indexes.iter().find(|(chunk, _)| chunk.leaf == leaf.leaf) else { continue };
        for (page, stated) in index.bounds.iter().flatten().enumerate() {
            let rows = index.map.rows_of(PageId(page as u32));
            changes.push((rows.start, column, leaf.of_page(stated, rows.end - rows.start)));
        }
    }
    if changes.is_empty() {
        return;
    }
    changes.sort_by_key(|(start, ..)| *start);

    let (mut kept, mut changes) = (RowRanges::default(), changes.into_iter().peekable());
    while let Some((start, column, zone)) = changes.next() {
        zones[column] = zone;
        let end = changes.peek().map_or(u64::MAX, |(next, ..)| *next);
        if start < end && predicate.judge(&zones).can_be_true {
            candidate.rows.within(start..end).ranges().iter().for_each(|range| kept.push(range.clone()));
        }
    }
    candidate.rows = kept;
}
