//! Prunes by the bounds of pages, from column indexes or sidecars.

use std::sync::Arc;

use pagescan_format::ids::{ChunkId, PageId};
use pagescan_format::page::chunk::{ChunkBounds, ChunkIndex};
use pagescan_format::statistics::{Interval, Zone};
use pagescan_protocol::stats::Stats;

use crate::prune::candidate::Candidate;
use crate::prune::pruner::{Bounds, Pruner};
use crate::prune::sweep;

pub type Indexes = Vec<(ChunkId, Arc<ChunkIndex>)>;

/// The chunks whose pages' bounds could narrow a candidate.
pub fn useful_indexes(pruner: &Pruner<'_>, candidate: &Candidate) -> Vec<ChunkId> {
    let has_sidecar = pruner.snapshot.files[candidate.file].listed.sidecar.is_some();
    let chunk = |bounds: &Bounds<'_>| match bounds {
        Bounds::Leaf(leaf) if !candidate.fully_matched => Some(leaf.chunk(candidate.row_group))
            .filter(|&chunk| has_sidecar || leaf.footer.chunk(chunk).column_index_offset().is_some()),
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
        let Some(index) = index.filter(|index| index.bounds.is_some()) else { return Some(whole.clone()) };
        let interval = |page: usize| leaf.of_page(index, PageId(page as u32)).values;
        let [greatest_min, least_max] = (*index.tightest.get_or_init(|| {
            let all: Vec<Interval> = (0..index.map.pages.len()).map(interval).collect::<Option<_>>()?;
            let greatest_min = (0..all.len()).max_by_key(|&page| &all[page].min)?;
            Some([greatest_min, (0..all.len()).min_by_key(|&page| (all[page].max.is_none(), &all[page].max))?])
        }))?;
        let (min, max) = (interval(greatest_min)?.min, interval(least_max)?.max);
        let absent = whole.values.as_ref().and_then(|values| values.absent.clone());
        (max.is_none() || min <= max).then_some(Zone {
            null: false,
            nan: whole.nan && matches!(index.bounds, Some(ChunkBounds::Stated(_))),
            values: Some(Interval { min, max, absent }),
        })
    };
    let common: Option<Vec<Zone>> = bounds.iter().zip(zones).map(common).collect();
    common.is_some_and(|zones| pruner.predicate.judge(|column| &zones[column]).can_be_true)
}

fn narrow(pruner: &Pruner<'_>, candidate: &mut Candidate, indexes: &Indexes) {
    let bounds = pruner.bounds(candidate.file);
    let zones = pruner.zones(&bounds, candidate);
    let by_row = candidate.absences.iter().any(|absence| !absence.by_row.is_empty());
    if !by_row && matches_on_every_page(pruner, &bounds, &zones, indexes) {
        return;
    }
    let mut pages = Vec::new();
    for (column, bounds) in bounds.iter().enumerate() {
        let Bounds::Leaf(leaf) = bounds else { continue };
        let own = indexes.iter().find(|(chunk, index)| chunk.leaf == leaf.leaf && index.bounds.is_some());
        let Some((_, index)) = own else { continue };
        pages.extend(index.map.ids().map(|page| (index.map.rows_of(page).start, column, leaf.of_page(index, page))));
    }
    sweep::narrow(pruner, candidate, zones, pages);
}
