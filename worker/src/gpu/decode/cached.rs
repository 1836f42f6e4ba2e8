//! The cache as a task's decoder sees it. A column that is cached stands in for its pages, and one that is about to be
//! read nearly whole is claimed, to be cached first.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use pagescan_format::ids::PageId;
use pagescan_format::rows::RowRanges;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Conversion, Layout, Ptr, UnpackTarget};
use pagescan_protocol::work::ScanSpec;
use parquet::basic::CompressionCodec;

use super::tile_table::{TileTable, Work};
use crate::Stats;
use crate::gpu::cache::{Claim, Key, Packed, Visit};
use crate::gpu::plan::layout::for_cache;
use crate::gpu::stop::Stop;
use crate::task::segments::Segments;
use crate::task::slice::{Slice, ZSTD_SCRATCH};

/// A column is cached if the task needs this share of its segments' stored bytes anyway.
const NEARLY_ALL: f64 = 0.9;
/// Beside its element, what a row takes while it is packed.
const PACKING_BYTES: u64 = 8;

/// Missing segments of one column in one slice, that there is room for.
pub struct Wanted {
    pub slice: usize,
    pub column: usize,
    pub claims: Vec<Claim>,
    /// About how much of a lane it takes to decode and pack them.
    pub lane_bytes: usize,
}

type Found = (Key, Arc<Packed>);

pub struct CachedColumns<'a> {
    visit: Option<&'a Visit>,
    /// By column and slice, one for each of the slice's segments.
    found: BTreeMap<(usize, usize), Vec<Found>>,
    missed: u64,
    /// What this task has claimed, in this attempt or an earlier one.
    claimed: &'a mut HashSet<Key>,
    pub wanted: Vec<Wanted>,
    /// The slices of a crowded scan that there is no room for.
    refused: HashSet<usize>,
}

/// The slice's segments.
pub fn segments_of(slice: &Slice) -> Option<Segments> {
    Some(Segments::of(&slice.unit.file.footer, slice.unit.chunks().next()?.id.row_group))
}

/// All the rows of the segments that the slice has a part of.
pub fn whole_segments(slice: &Slice) -> RowRanges {
    let of = |segments: Segments| Vec::from_iter(segments.holding(&slice.rows).map(|at| segments.rows_of(at)));
    segments_of(slice).map(of).unwrap_or_default().into()
}

/// One for each of the slice's segments, unless the column cannot be cached.
fn keys(spec: &ScanSpec, slice: &Slice, column: usize) -> Option<Vec<Key>> {
    let (file, stored) = (&slice.unit.file, slice.unit.stored(column)?);
    let chunk = stored.chunks[0].id;
    let layout = for_cache(file.footer.leaf(chunk.leaf), &stored.field, spec.columns.field(column).data_type())?;
    Some(segments_of(slice)?.holding(&slice.rows).map(|at| Key::new(&file.version, chunk, at, layout)).collect())
}

impl<'a> CachedColumns<'a> {
    pub fn new(visit: Option<&'a Visit>, claimed: &'a mut HashSet<Key>) -> Self {
        Self { visit, found: BTreeMap::new(), missed: 0, claimed, wanted: Vec::new(), refused: HashSet::new() }
    }

    /// Whether the cache has the column for all of slice number `at`. If so, it is held from now on.
    pub fn find(&mut self, spec: &ScanSpec, at: usize, slice: &Slice, column: usize) -> bool {
        let Some(visit) = self.visit else { return false };
        if !self.found.contains_key(&(column, at))
            && let Some(keys) = keys(spec, slice, column)
        {
            match keys.iter().map(|key| Some((*key, visit.get(key)?))).collect() {
                Some(all) => _ = self.found.insert((column, at), all),
                None => self.missed += keys.len() as u64,
            }
        }
        self.found.contains_key(&(column, at))
    }

    /// Claims a column that was not found, if the task is to read these pages of it and they are nearly all.
    pub fn consider(
        &mut self,
        spec: &ScanSpec,
        lane: &Lane,
        at: usize,
        slice: &Slice,
        column: usize,
        pages: &[PageId],
    ) -> Option<()> {
        if self.refused.contains(&at) {
            return None;
        }
        // Otherwise the file could change again, and keep its stamp.
        let visit = self.visit.filter(|_| slice.unit.file.stat.has_reliable_stamp())?;
        let (mut keys, chunk) = (keys(spec, slice, column)?, &slice.unit.stored(column)?.chunks[0]);
        let (rows, segments) = (whole_segments(slice), segments_of(slice)?);
        let stored_bytes = chunk.map.stored_bytes(&chunk.map.pages_holding(&rows));
        if (chunk.map.stored_bytes(pages) as f64) < NEARLY_ALL * stored_bytes as f64 {
            return None;
        }
        let stated = slice.unit.file.footer.chunk(chunk.id);
        let row_bytes = stated.uncompressed_size().max(0) as f64 / chunk.map.rows.max(1) as f64;
        let copies = if stated.compression_codec() == CompressionCodec::ZSTD { 1.0 + ZSTD_SCRATCH } else { 1.0 };
        let decoded = rows.count().saturating_mul(u64::from(keys.first()?.layout.target_bytes) + PACKING_BYTES);
        let lane_bytes = (stored_bytes as f64 + rows.count() as f64 * row_bytes * copies + decoded as f64) as usize;
        keys.retain(|key| visit.get(key).is_none());
        if keys.is_empty() || lane_bytes > lane.device_bytes() || keys.iter().any(|key| self.claimed.contains(key)) {
            return None;
        }
        let guess = |key: &Key| (*key, (segments.rows_of(key.segment).count() as f64 * row_bytes) as usize);
        let Some(claims) = visit.claim(&Vec::from_iter(keys.iter().map(guess))) else {
            self.refused.extend(visit.is_crowded.then_some(at));
            self.wanted.retain(|wanted| !self.refused.contains(&wanted.slice));
            return None;
        };
        self.claimed.extend(keys);
        self.wanted.push(Wanted { slice: at, column, claims, lane_bytes });
        Some(())
    }

    /// Writes the selected rows of the slices for which each column was found. A target is a column, its values and
    /// validity, and their layout.
    ///
    /// # Safety
    /// Each array has an element of its layout for every candidate row that `selection` keeps.
    pub unsafe fn unpack(
        &mut self,
        lane: &mut Lane,
        slices: &[Slice],
        targets: impl Iterator<Item = (usize, Ptr, Ptr, Layout)>,
        selection: (Ptr, Ptr),
    ) -> Result<(), Stop> {
        let (mut columns, mut plane_count) = (Vec::new(), 0);
        for (column, values, valid, layout) in targets {
            let Some((_, found)) = self.found.range((column, 0)..(column + 1, 0)).next() else { continue };
            let (first_plane, own) = (plane_count, found[0].0.planes() as u32);
            let (element_bytes, wants_views) =
                (layout.target_bytes, (layout.conversion == Conversion::View as u32).into());
            columns.push((
                column,
                UnpackTarget { values, valid, first_plane, plane_count: own, element_bytes, wants_views },
            ));
            plane_count += own;
        }
        if columns.is_empty() {
            return Ok(());
        }
        let mut table = TileTable::new(Work::Rows, plane_count as usize);
        for (at, (slice, segments)) in slices.iter().filter_map(|slice| Some((slice, segments_of(slice)?))).enumerate()
        {
            for (nth, segment) in segments.holding(&slice.rows).enumerate() {
                for (column, target) in &columns {
                    match self.found.get(&(*column, at)) {
                        Some(found) => table.add_packed(found[nth].1.clone()),
                        None => table.add_absent(target.plane_count as usize),
                    }
                }
                let within = segments.rows_of(segment);
                table.add_rows(&slice.rows.ranges()[slice.rows.overlapping(&within)], &within);
            }
        }
        let source = table.upload(lane)?;
        // SAFETY: the caller's promise. The table's rows are the candidates, in order, and `found` holds its segments.
        Ok(unsafe { lane.unpack_tiles(source, &Vec::from_iter(columns.iter().map(|(_, target)| *target)), selection) }?)
    }

    /// Counts an attempt that has succeeded. What the task has just put there itself is no hit.
    pub fn count(&self, stats: &mut Stats) {
        let filled = self.found.values().flatten().filter(|(key, _)| self.claimed.contains(key)).count();
        stats.gpu_cache_hits += (self.found.values().flatten().count() - filled) as u64;
        stats.gpu_cache_misses += self.missed + filled as u64;
    }
}
