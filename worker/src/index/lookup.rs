//! What the coordinator prunes by: a chunk's pages with their bounds, and the rows that may hold a value.

use std::sync::OnceLock;

use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::{ChunkBounds, ChunkIndex};
use pagescan_format::rows::RowRanges;
use pagescan_format::sidecar::flaw::Flaw;
use pagescan_protocol::api::{FilterKind, IndexRequest, Probe};

use super::verify::verified_entry;
use crate::metadata::bloom;
use crate::metadata::cache::MetadataCache;
use crate::metadata::locate::Locator;
use crate::metadata::sidecar::open::OpenSidecar;
use crate::{Result, Stats};

const MAX_HITS_PER_PAGE: u64 = 2;

/// A sidecar comes before the file's own index, since it was measured and has counts of NaN.
pub fn chunk_index(metadata: &MetadataCache, request: &IndexRequest, stats: &mut Stats) -> Result<Option<ChunkIndex>> {
    let file = metadata.get(&request.file, stats)?;
    let (chunk, key) = (request.chunk, (file.version.clone(), request.chunk));
    file.footer.check_row_group(chunk.row_group)?;
    if let Some(index) =
        metadata.sidecar(&file, stats).and_then(|own| sidecar_index(&own, chunk, request.bounds, stats))
    {
        metadata.insert_map(key, index.map.clone());
        return Ok(Some(index));
    }
    let locator = Locator { file: &file, open: &file.open(metadata.storage())?, chunk };
    let Some(map) = locator.indexed_map(stats)? else { return Ok(None) };
    let bounds = if request.bounds { locator.page_bounds(map.pages.len(), stats)? } else { None };
    if map.pages.len() > 1 && !metadata.has_map(&key) {
        metadata.insert_map(key, map.clone());
    }
    Ok(Some(ChunkIndex { map, bounds: bounds.map(ChunkBounds::Stated), tightest: OnceLock::new() }))
}

/// For each hash, the rows that may hold it.
pub fn probe(metadata: &MetadataCache, probe: &Probe, stats: &mut Stats) -> Result<Vec<RowRanges>> {
    let (file, chunk) = (metadata.get(&probe.file, stats)?, probe.chunk);
    file.footer.check_row_group(chunk.row_group)?;
    let all_if = |may_hold: bool| RowRanges::from(0..if may_hold { file.footer.rows(chunk.row_group) } else { 0 });
    if probe.filter == FilterKind::Membership {
        let found = metadata.sidecar(&file, stats).and_then(|own| sidecar_probe(&own, chunk, &probe.hashes, stats));
        return Ok(found.unwrap_or_else(|| vec![all_if(true); probe.hashes.len()]));
    }
    let locator = Locator { file: &file, open: &file.open(metadata.storage())?, chunk };
    Ok(bloom::probe(&locator, &probe.hashes, stats)?.into_iter().map(all_if).collect())
}

/// `None` if the sidecar cannot be trusted with the chunk, or is not worth verifying for it.
pub fn sidecar_index(open: &OpenSidecar<'_>, chunk: ChunkId, bounds: bool, stats: &mut Stats) -> Option<ChunkIndex> {
    // Without bounds, page headers tell as much for less, but for the rows of a list's pages.
    let is_flat = || open.sidecar.leaves.get(chunk.leaf.index()).is_none_or(|leaf| leaf.kind != 0);
    if !bounds && !open.is_verified(chunk) && is_flat() {
        return None;
    }
    let index = open.unless_flawed(stats, |stats| open.record(chunk, &verified_entry(open, chunk, stats)?, stats))?;
    Some(ChunkIndex { bounds: index.bounds.filter(|_| bounds && open.reads_alike(chunk.leaf)), ..index })
}

/// `None` without a membership filter that can be trusted.
fn sidecar_probe(open: &OpenSidecar<'_>, chunk: ChunkId, hashes: &[u64], stats: &mut Stats) -> Option<Vec<RowRanges>> {
    if !open.sidecar.lookups().contains(&chunk.leaf) || !open.reads_alike(chunk.leaf) {
        return None;
    }
    open.unless_flawed(stats, |stats| {
        let entry = verified_entry(open, chunk, stats)?;
        let shape = entry.filter;
        if !shape.is_sound() {
            return Err(Flaw::Damaged);
        }
        let (mut found, mut sorted) = (vec![Vec::new(); hashes.len()], Vec::from_iter(0..hashes.len()));
        sorted.sort_unstable_by_key(|&at| hashes[at]);
        for alike in sorted.chunk_by(|&left, &right| shape.bucket(hashes[left]) == shape.bucket(hashes[right])) {
            let content = open.bucket(chunk, &entry, shape.bucket(hashes[alike[0]]), stats)?;
            alike.iter().for_each(|&at| found[at] = shape.pages_with(hashes[at], &content));
        }
        // With so many hits, hardly a page could be pruned, and finding that out takes long.
        let hits = found.iter().map(|pages| pages.len() as u64).sum::<u64>();
        if hits == 0 || hits > MAX_HITS_PER_PAGE * shape.pages + hashes.len() as u64 {
            let rows = |pages: &Vec<_>| 0..if pages.is_empty() { 0 } else { open.file.footer.rows(chunk.row_group) };
            return Ok(found.iter().map(|pages| rows(pages).into()).collect());
        }
        let map = open.record(chunk, &entry, stats)?.map;
        if map.pages.len() as u64 != shape.pages {
            return Err(Flaw::Damaged);
        }
        Ok(found.iter().map(|pages| Vec::from_iter(pages.iter().map(|&page| map.rows_of(page))).into()).collect())
    })
}
