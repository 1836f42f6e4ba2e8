//! From a table's files and a scan's description to assigned work units.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use pagescan_shared::Result;
use pagescan_shared::holder::ChunkIndex;
use pagescan_shared::ids::ChunkId;
use pagescan_shared::stats::Stats;
use pagescan_shared::work::{ScanSpec, WorkUnit};
use serde::{Deserialize, Serialize};

use super::assign::{Assignment, assign};
use crate::cluster::Cluster;
use crate::prune::row_groups::{self, Candidate};
use crate::prune::{Predicate, pages};
use crate::table::Snapshot;

/// Plain data, so that a stage can carry it to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScanPlan {
    pub location: String,
    pub spec: Arc<ScanSpec>,
    /// The spec's output, under the names that the engine expects.
    pub schema: SchemaRef,
    pub assignments: Arc<[Assignment]>,
    /// The table's size, and the cost of pruning.
    pub stats: Stats,
}

/// `limit` is for a scan without a filter, of which that many rows will do.
pub async fn plan(
    cluster: &Cluster,
    location: &str,
    snapshot: &Snapshot,
    spec: ScanSpec,
    limit: Option<usize>,
) -> Result<ScanPlan> {
    let mut stats = Stats::default();
    stats.bytes_total = snapshot.files.iter().map(|file| file.listed.version.size).sum();
    stats.row_groups_total = snapshot.files.iter().map(|file| file.footer.metadata.num_row_groups() as u64).sum();

    let predicate = spec.filter.as_ref().map(|filter| Predicate::new(filter, &spec.columns));
    let mut candidates = row_groups::prune(&snapshot.files, predicate.as_ref());
    if let Some(predicate) = &predicate {
        let wanted = candidates.iter().map(|candidate| pages::useful_indexes(candidate, predicate)).collect();
        let indexes = fetch(cluster, &candidates, wanted, true, &mut stats).await?;
        candidates
            .iter_mut()
            .zip(indexes)
            .for_each(|(candidate, indexes)| pages::prune(candidate, predicate, &indexes));
    }
    if let Some(mut left) = limit.map(|limit| limit as u64) {
        for candidate in &mut candidates {
            candidate.rows = candidate.rows.first(left);
            left -= candidate.rows.count();
        }
    }
    candidates.retain(|candidate| !candidate.rows.is_empty());

    // A whole row group needs all pages, and so no index to name them.
    let indexed = |candidate: &Candidate<'_>| {
        let has_index = |&chunk: &ChunkId| candidate.file.footer.chunk(chunk).offset_index_offset().is_some();
        if candidate.is_whole() { Vec::new() } else { chunks(candidate, &spec).filter(has_index).collect() }
    };
    let maps = fetch(cluster, &candidates, candidates.iter().map(indexed).collect(), false, &mut stats).await?;
    let units = candidates
        .iter()
        .zip(maps)
        .map(|(candidate, maps)| (unit(candidate, &spec, maps), candidate.file.listed.replicas.clone()));
    let assignments = assign(units.collect(), cluster.holders.len()).into();
    Ok(ScanPlan {
        location: location.to_owned(),
        schema: spec.output_schema(),
        spec: Arc::new(spec),
        assignments,
        stats,
    })
}

/// The chunks that the scan reads in a candidate's row group.
fn chunks(candidate: &Candidate<'_>, spec: &ScanSpec) -> impl Iterator<Item = ChunkId> {
    let columns = spec.columns.fields().iter().filter_map(|field| candidate.file.footer.column(field.name()));
    columns.flat_map(|column| column.leaves()).map(|leaf| ChunkId { row_group: candidate.row_group, leaf })
}

type Indexes = Vec<(ChunkId, Arc<ChunkIndex>)>;

/// For each candidate, the indexes of those of its `wanted` chunks that have one.
async fn fetch(
    cluster: &Cluster,
    candidates: &[Candidate<'_>],
    wanted: Vec<Vec<ChunkId>>,
    bounds: bool,
    stats: &mut Stats,
) -> Result<Vec<Indexes>> {
    let mut requests = Vec::new();
    for (candidate, chunks) in candidates.iter().zip(&wanted) {
        requests.extend(chunks.iter().map(|&chunk| (&candidate.file.listed, chunk)));
    }
    let mut indexes = cluster.indexes(&requests, bounds, stats).await?.into_iter();
    let found = |chunks: Vec<ChunkId>| chunks.into_iter().filter_map(|chunk| Some((chunk, indexes.next()??))).collect();
    Ok(wanted.into_iter().map(found).collect())
}

fn unit(candidate: &Candidate<'_>, spec: &ScanSpec, mut maps: Indexes) -> WorkUnit {
    let Candidate { file, row_group, rows, .. } = candidate;
    let stored_bytes = |chunk| file.footer.chunk(chunk).compressed_size().max(0) as u64;
    let mut bytes: u64 = chunks(candidate, spec).map(stored_bytes).fold(0, u64::saturating_add);
    maps.sort_by_key(|(chunk, _)| chunk.leaf);
    let name_pages = |(chunk, index): &(ChunkId, Arc<ChunkIndex>)| {
        let pages = index.map.pages_holding(rows);
        bytes -= stored_bytes(*chunk);
        bytes += index.map.stored_bytes(&pages) + index.map.dictionary.map_or(0, |dictionary| dictionary.length);
        (chunk.leaf, pages)
    };
    let pages = maps.iter().map(name_pages).collect();
    let fields = spec.columns.fields().iter().enumerate();
    let partition = fields.filter_map(|(at, field)| Some((at, file.partition_value(field.name())?.clone()))).collect();
    WorkUnit { file: file.listed.version.clone(), row_group: *row_group, rows: rows.clone(), pages, partition, bytes }
}
