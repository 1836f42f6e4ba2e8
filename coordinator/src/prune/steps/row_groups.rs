//! Prunes by partition values and by the statistics in footers.

use std::sync::Arc;

use pagescan_format::ids::RowGroupId;
use pagescan_format::statistics::Zone;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::ScanSpec;

use crate::prune::candidate::Candidate;
use crate::prune::pruner::{Bounds, Pruner};
use crate::table::{Block, Snapshot};

fn whole<'a>(snapshot: &'a Snapshot, block: &'a Block) -> impl Iterator<Item = Candidate> + 'a {
    let file = &snapshot.files[block.file];
    let candidate = |id: RowGroupId| Candidate::new(block.file, id, file.live_rows(id));
    block.row_groups.clone().map(RowGroupId).map(candidate).filter(|candidate| !candidate.rows.is_empty())
}

/// Every row group that has rows.
pub fn all(snapshot: &Snapshot) -> Vec<Candidate> {
    snapshot.blocks.iter().flat_map(|block| whole(snapshot, block)).collect()
}

/// A column's zone in each of the table's blocks.
pub fn block_zones(snapshot: &Snapshot, spec: &ScanSpec, column: usize, no_nan: bool) -> Arc<[Zone]> {
    let hull = |block: &Block| {
        let bounds = Bounds::of(&snapshot.files[block.file], spec, column, no_nan);
        block.row_groups.clone().map(|id| bounds.zone(RowGroupId(id))).reduce(Zone::hull).unwrap_or(Zone::UNKNOWN)
    };
    snapshot.block_zones(&spec.paths[column], || snapshot.blocks.iter().map(hull).collect())
}

/// The row groups that may match. Each block of them is first judged as a whole, by zones that the snapshot
/// keeps, so a lookup in a sorted table reads few row groups' statistics.
pub fn surviving(pruner: &Pruner<'_>, stats: &mut Stats) -> Vec<Candidate> {
    let snapshot = pruner.snapshot;
    let summarise = |column: usize| block_zones(snapshot, pruner.spec, column, pruner.no_nan);
    let summaries: Vec<Arc<[Zone]>> = pruner.predicate.columns.iter().map(|&column| summarise(column)).collect();
    let is_partition = |&column: &usize| snapshot.is_partition(pruner.spec.columns.field(column).name());
    let by_folder: Vec<bool> = pruner.predicate.columns.iter().map(is_partition).collect();

    let (mut candidates, unknown) = (Vec::new(), Zone::UNKNOWN);
    for (at, block) in snapshot.blocks.iter().enumerate() {
        let folders = |column: usize| if by_folder[column] { &summaries[column][at] } else { &unknown };
        if pruner.predicate.judge(|column| &summaries[column][at]).can_be_true {
            candidates.extend(whole(snapshot, block));
        } else if by_folder.contains(&true) && !pruner.predicate.judge(folders).can_be_true {
            stats.files_pruned_by_partition += u64::from(block.row_groups.start == 0);
        } else {
            stats.row_groups_pruned_by_statistics += block.row_groups.len() as u64;
        }
    }
    prune(pruner, &mut candidates, stats);
    candidates
}

pub fn prune(pruner: &Pruner<'_>, candidates: &mut Vec<Candidate>, stats: &mut Stats) {
    let (mut file, mut bounds): (_, Vec<Bounds<'_>>) = (None, Vec::new());
    candidates.retain_mut(|candidate| {
        if file.replace(candidate.file) != file {
            bounds = pruner.bounds(candidate.file);
        }
        let zones = pruner.zones(&bounds, candidate);
        let outcomes = pruner.predicate.judge(|column| &zones[column]);
        candidate.fully_matched = outcomes.is_always_true();
        stats.row_groups_pruned_by_statistics += u64::from(!outcomes.can_be_true);
        outcomes.can_be_true
    });
}
