//! From a table's files and a scan's description to assigned work units.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use pagescan_error::Result;
use pagescan_format::ids::{ChunkId, PageId};
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::{Output, ScanSpec, WorkUnit};
use serde::{Deserialize, Serialize};

use super::assign::{Assignment, assign};
use super::progress::ScanTag;
use crate::cluster::Cluster;
use crate::prune::steps::pages::Indexes;
use crate::prune::steps::row_groups;
use crate::prune::{Candidate, Pruner, pipeline};
use crate::table::{Snapshot, TableFile};

/// Plain data, so that a stage can carry it to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScanPlan {
    pub tag: ScanTag,
    pub location: String,
    pub spec: Arc<ScanSpec>,
    /// The spec's output, under the names that the engine expects.
    pub schema: SchemaRef,
    pub assignments: Arc<[Assignment]>,
    /// Whether a limit above may end the scan early.
    pub slow_start: bool,
    /// Whether it is cut into tasks that each run beside their units.
    pub staged: bool,
    pub retries: bool,
    /// The table's size, what each step pruned, and at what cost.
    pub stats: Stats,
}

impl ScanPlan {
    /// The rows that pruning has left.
    pub fn candidate_rows(&self) -> u64 {
        self.assignments.iter().map(|assignment| assignment.unit.rows.count()).fold(0, u64::saturating_add)
    }
}

/// Marks the configuration of a session that plans stages. Its scans have several partitions: over a leaf with one, the
/// engine would put a global sort or aggregate inside a stage that runs on every worker.
pub struct InStages;

#[derive(Debug, Clone)]
pub struct ScanPlanner {
    pub cluster: Arc<Cluster>,
    pub snapshot: Arc<Snapshot>,
}

impl ScanPlanner {
    pub fn pruner<'a>(&'a self, spec: &'a ScanSpec) -> Option<Pruner<'a>> {
        Pruner::new(&self.snapshot, spec, self.cluster.settings.assume_no_nan)
    }

    /// With a `limit`, any that many rows of the result will do.
    pub async fn plan(&self, location: &str, spec: ScanSpec, limit: Option<usize>) -> Result<ScanPlan> {
        tracing::trace!(target: MOMENTS, "pruning begins");
        let mut stats = Stats::default();
        stats.files_total = self.snapshot.files.len() as u64;
        (stats.bytes_total, stats.row_groups_total) = (self.snapshot.bytes, self.snapshot.row_groups);
        let mut candidates = match self.pruner(&spec) {
            Some(pruner) => pipeline::candidates(&self.cluster, &pruner, &mut stats).await?,
            None => row_groups::all(&self.snapshot),
        };
        if let (Some(mut left), None) = (limit.map(|limit| limit as u64), &spec.filter) {
            candidates.retain_mut(|candidate| {
                candidate.rows = candidate.rows.first(left);
                left -= candidate.rows.count();
                !candidate.rows.is_empty()
            });
        }
        let assignments = self.assign(&spec, &candidates, &mut stats).await?.into();
        tracing::trace!(target: MOMENTS, "work units are assigned");
        let slow_start = limit.is_some() && spec.filter.is_some();
        Ok(ScanPlan {
            tag: ScanTag::fresh(),
            location: location.to_owned(),
            schema: spec.output_schema(),
            spec: Arc::new(spec),
            assignments,
            slow_start,
            staged: false,
            retries: self.cluster.settings.retries,
            stats,
        })
    }

    pub async fn assign(
        &self,
        spec: &ScanSpec,
        candidates: &[Candidate],
        stats: &mut Stats,
    ) -> Result<Vec<Assignment>> {
        self.snapshot.check_usable(&spec.paths)?;
        // A whole row group needs all pages, and so no index to name them.
        let indexed = |candidate: &Candidate| {
            let file = self.file(candidate);
            let has_index = |&chunk: &ChunkId| {
                file.listed.sidecar.is_some() || file.footer.chunk(chunk).offset_index_offset().is_some()
            };
            let whole = candidate.rows.count() == file.footer.rows(candidate.row_group);
            if whole {
                Vec::new()
            } else {
                chunks(file, candidate, &spec.paths).into_iter().filter(has_index).collect()
            }
        };
        let wanted = candidates.iter().map(indexed).collect();
        let maps = pipeline::page_indexes(&self.cluster, &self.snapshot, candidates, wanted, false, stats).await?;
        let has_caches = self.snapshot.workers.iter().any(|worker| !worker.cached.is_empty());
        let assignment = |(candidate, maps): (&Candidate, Indexes)| {
            let file = self.file(candidate);
            let holders = if has_caches { self.holders(spec, candidate) } else { Vec::new() };
            let unit = unit(file, candidate, spec, &maps);
            Assignment { holders, ..Assignment::new(unit, candidate.file, file.listed.replicas.clone()) }
        };
        Ok(assign(candidates.iter().zip(maps).map(assignment).collect(), &self.snapshot.workers))
    }

    /// The workers that have cached the columns which a candidate is sure to need whole.
    fn holders(&self, spec: &ScanSpec, candidate: &Candidate) -> Vec<usize> {
        let columns = match (&spec.output, &spec.filter) {
            (Output::Rows(_), Some(_)) => spec.filter_columns(),
            _ => &spec.filter_columns() | &spec.output_columns(),
        };
        let (file, workers) = (self.file(candidate), &self.snapshot.workers);
        let needed = chunks(file, candidate, columns.into_iter().map(|column| &spec.paths[column]));
        let holding = file.listed.replicas.iter().filter(|own| workers[own.worker].cached.has(own.stamp, &needed));
        holding.map(|replica| replica.worker).filter(|&worker| !workers[worker].is_lost()).collect()
    }

    fn file(&self, candidate: &Candidate) -> &TableFile {
        &self.snapshot.files[candidate.file]
    }
}

/// The chunks of these columns in a candidate's row group, in order.
fn chunks<'a>(
    file: &TableFile,
    candidate: &Candidate,
    paths: impl IntoIterator<Item = &'a Vec<String>>,
) -> Vec<ChunkId> {
    let mut leaves: Vec<_> =
        paths.into_iter().filter_map(|path| file.find(path)).flat_map(|found| found.leaves()).collect();
    leaves.sort_unstable();
    leaves.dedup();
    leaves.into_iter().map(|leaf| ChunkId { row_group: candidate.row_group, leaf }).collect()
}

fn unit(file: &TableFile, candidate: &Candidate, spec: &ScanSpec, maps: &Indexes) -> WorkUnit {
    let pages: Vec<_> =
        maps.iter().map(|(chunk, index)| (chunk.leaf, index.map.pages_holding(&candidate.rows))).collect();
    let needed = |chunk: ChunkId| match pages.binary_search_by_key(&chunk.leaf, |(leaf, _)| *leaf) {
        Ok(at) => {
            // A dictionary is large where its writer gave it up, and then most pages do without.
            let (map, own) = (&maps[at].1.map, &pages[at].1);
            let dictionary = map.dictionary.filter(|_| map.all_coded || own.first() == Some(&PageId(0)));
            map.stored_bytes(own) + dictionary.map_or(0, |dictionary| dictionary.length)
        }
        Err(_) => file.footer.chunk(chunk).compressed_size().max(0) as u64,
    };
    let size = |chunks: Vec<ChunkId>| chunks.into_iter().map(needed).fold(0, u64::saturating_add);
    let bytes = size(chunks(file, candidate, &spec.paths));
    let filter_bytes =
        size(chunks(file, candidate, spec.filter_columns().into_iter().map(|column| &spec.paths[column])));
    let fields = spec.columns.fields().iter().enumerate();
    let partition = fields.filter_map(|(at, field)| Some((at, file.partition_value(field.name())?.clone()))).collect();
    WorkUnit {
        file: file.listed.version.clone(),
        row_group: candidate.row_group,
        ordinal: file.first_ordinal + u64::from(candidate.row_group.0),
        rows: candidate.rows.clone(),
        pages,
        partition,
        spellings: file.spellings.around(&spec.paths),
        bytes,
        filter_bytes,
    }
}
