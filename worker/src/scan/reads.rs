//! Which pages a task read, as its commit marker tells the coordinator.

use pagescan_protocol::reads::{Leaf, MAX_STRIPS, SliceReads, Strip};
use pagescan_protocol::work::ScanSpec;

use crate::pages::Chunk;
use crate::task::slice::Slice;
use crate::task::unit::Origin;

/// Takes the pages that have been read for the slices' units since it was last called for them.
pub fn take(spec: &ScanSpec, slices: &[Slice]) -> Vec<SliceReads> {
    let filtered = spec.filter_columns();
    let columns: Vec<usize> = filtered.iter().chain(spec.output_columns().difference(&filtered)).copied().collect();
    let of_slice = |slice: &Slice| {
        let leaves = columns.iter().flat_map(|&column| {
            let chunks = slice.unit.stored(column).into_iter().flat_map(|stored| &stored.chunks);
            chunks.enumerate().map(move |(nth, chunk)| (Leaf { column, nth }, chunk))
        });
        let strip = |(leaf, chunk): (Leaf, &Chunk)| {
            let read = std::mem::take(&mut *chunk.read.lock());
            (leaf, Strip::new(chunk.map.pages.len(), &chunk.map.pages_holding(&slice.rows), &read))
        };
        let Origin { ordinal, row_group, .. } = slice.unit.origin?;
        Some(SliceReads {
            ordinal,
            file: slice.unit.file.version.path.clone(),
            row_group,
            first: slice.first,
            rows: slice.rows.count(),
            strips: leaves.take(MAX_STRIPS).map(strip).collect(),
        })
    };
    slices.iter().filter_map(of_slice).collect()
}
