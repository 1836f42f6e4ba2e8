//! Cuts a unit into slices of a size that decodes well. It does no I/O.

use std::sync::Arc;

use pagescan_format::ids::PageId;
use pagescan_format::rows::RowRanges;
use parquet::basic::CompressionCodec;

use super::unit::Unit;
use crate::pages::{Chunk, value_bytes};

/// What nvCOMP asks for, for each byte that it is to produce.
const ZSTD_SCRATCH: f64 = 3.1;
/// A nested value's levels, and its mark of being there.
const LEVEL_BYTES: u64 = 3;

/// A page that straddles a cut is read twice. A cut waits until that wastes under this share of the slice,
const MAX_WASTE: f64 = 0.25;
/// or until the slice is this many times too large.
const MAX_EXCESS: f64 = 8.0;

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
}

/// Cuts fall where the largest column's pages start. There is always at least one slice.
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
    let pages = largest.map.pages_holding(rows);
    for &page in pages.iter().take(if largest.map.numbered { usize::MAX } else { 1 }) {
        let held = largest.map.rows_of(page);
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
