//! Cuts a unit into slices of a size that decodes well. It does no I/O.

use std::ops::Range;
use std::sync::Arc;

use pagescan_format::ids::PageId;
use pagescan_format::rows::RowRanges;
use parquet::basic::CompressionCodec;

use super::segments::Segments;
use super::unit::Unit;
use crate::pages::{Chunk, value_bytes};

/// The GPU's scratch memory for each byte that ZSTD is to produce.
pub const ZSTD_SCRATCH: f64 = 2.9;
/// A nested value's levels, and its mark of being there.
const LEVEL_BYTES: u64 = 3;

/// A page that straddles a cut is read twice. A cut waits until that wastes under this share of the slice,
const MAX_WASTE: f64 = 0.25;
/// or until the slice is this many times too large.
const MAX_EXCESS: f64 = 8.0;
/// A segment is cut after all if it needs this many times the memory of a slice.
const MAX_SEGMENT_MEMORY: f64 = 2.0;

#[derive(Clone)]
pub struct Slice {
    pub unit: Arc<Unit>,
    pub rows: RowRanges,
    /// Its size, where 1 is the target.
    pub weight: f64,
    /// Whether its unit starts with it.
    pub first: bool,
}

impl Slice {
    /// The data pages that hold its rows.
    pub fn pages(&self) -> u64 {
        self.unit.chunks().map(|chunk| chunk.map.pages_holding(&self.rows).len() as u64).sum()
    }
}

/// The size that slices should have.
#[derive(Debug, Clone, Copy)]
pub struct SliceSize {
    pub stored_bytes: u64,
    pub memory_bytes: u64,
    /// The memory that a row takes beside its pages and the bytes of its strings.
    pub row_bytes: u64,
    pub zstd_scratch: bool,
    /// Whether the GPU cache may keep what is decoded. It takes only whole segments.
    pub in_segments: bool,
}

/// Cuts fall where the largest column's pages start, or else between segments. There is always at least one slice.
pub fn cut(unit: Arc<Unit>, rows: &RowRanges, target: SliceSize) -> Vec<Slice> {
    let footer = &unit.file.footer;
    let Some(largest) = unit.chunks().max_by_key(|chunk| footer.chunk(chunk.id).compressed_size()) else {
        return vec![Slice { unit: unit.clone(), rows: rows.clone(), weight: 0.0, first: true }];
    };
    let group_rows = largest.map.rows.max(1) as f64;
    let (mut stored, mut memory) = (0.0, target.row_bytes as f64);
    for chunk in unit.chunks().map(|chunk| footer.chunk(chunk.id)) {
        stored += chunk.compressed_size() as f64 / group_rows;
        let scratch = target.zstd_scratch && chunk.compression_codec() == CompressionCodec::ZSTD;
        let copies = if scratch { 2.0 + ZSTD_SCRATCH } else { 2.0 };
        memory += (chunk.compressed_size() as f64 + copies * chunk.uncompressed_size() as f64) / group_rows;
        if chunk.column_descr().path().parts().len() > 1 || chunk.column_descr().max_rep_level() > 0 {
            memory += chunk.num_values() as f64 * (value_bytes(chunk.column_descr()) + LEVEL_BYTES) as f64 / group_rows;
        }
    }
    let row_weight = (stored / target.stored_bytes as f64).max(memory / target.memory_bytes as f64);

    let (mut slices, mut start, mut covered) = (Vec::new(), 0, 0.0);
    let mut close = |start: u64, end: u64, covered: f64| {
        slices.push(Slice {
            unit: unit.clone(),
            rows: rows.within(start..end),
            weight: covered * row_weight,
            first: start == 0,
        });
    };
    let segments = Segments::of(footer, largest.id.row_group);
    let is_bearable = |segment| {
        let held = segments.rows_of(segment);
        let count = (held.end - held.start) as f64;
        count * row_weight <= MAX_EXCESS && count * memory <= MAX_SEGMENT_MEMORY * target.memory_bytes as f64
    };
    // Where pruning has left few rows, nothing will be cached.
    let is_dense =
        rows.count() >= segments.holding(rows).map(|segment| segments.rows_of(segment).count() as u64).sum::<u64>() / 2;
    let parts: Vec<Range<u64>> = if target.in_segments && is_dense && segments.holding(rows).all(is_bearable) {
        segments.holding(rows).map(|segment| segments.rows_of(segment)).collect()
    } else {
        let pages = largest.map.pages_holding(rows).into_iter();
        pages.take(if largest.map.numbered { usize::MAX } else { 1 }).map(|page| largest.map.rows_of(page)).collect()
    };
    for held in parts {
        let wasted = || unit.chunks().map(|chunk| straddling_bytes(chunk, held.start)).sum::<u64>() as f64;
        let weight = covered * row_weight;
        let is_due = weight >= MAX_EXCESS || (weight >= 1.0 && wasted() <= MAX_WASTE * covered * stored);
        // Pages within one row all start at that row.
        if is_due && !rows.overlapping(&(start..held.start)).is_empty() {
            close(start, held.start, covered);
            (start, covered) = (held.start, 0.0);
        }
        covered += (held.end - held.start) as f64;
    }
    close(start, u64::MAX, covered);
    slices
}

fn straddling_bytes(chunk: &Chunk, row: u64) -> u64 {
    let map = &chunk.map;
    let pages = map.pages_holding(&(row..row + 1).into());
    let straddles = |page: &&PageId| map.rows_of(**page).start < row;
    pages.iter().filter(straddles).map(|page| map.pages[page.index()].bytes.length).sum()
}

/// The same rows in two lists of about equal size, or `None` for a single row.
pub fn halve(slices: &[Slice]) -> Option<[Vec<Slice>; 2]> {
    match slices {
        [only] => {
            let count = only.rows.count();
            let part = |positions| vec![Slice { rows: only.rows.select([positions]), ..only.clone() }];
            (count > 1).then(|| [part(0..count / 2), part(count / 2..count)])
        }
        _ => Some([slices[..slices.len() / 2].to_vec(), slices[slices.len() / 2..].to_vec()]),
    }
}
