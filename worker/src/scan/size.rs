//! How large a task should be, and how large its result may turn out.

use std::collections::BTreeSet;

use pagescan_protocol::work::{Output, ScanSpec};

use super::pipeline::Pipeline;
use crate::gpu::{Gpu, Purpose, element_bytes};
use crate::pages::Chunk;
use crate::task::Task;
use crate::task::slice::{Slice, SliceSize};

/// The least and most stored bytes in a task. Between them it is a share of the work that is left, so that
/// all threads finish together.
const GPU_TASK_BYTES: (u64, u64) = (16 << 20, 64 << 20);
const CPU_TASK_BYTES: (u64, u64) = (1 << 20, 8 << 20);
/// A small scan has smaller tasks than that on a GPU, so that more threads read it.
const SMALL_SCAN_TASK_BYTES: u64 = 3 << 20;
const CPU_TASK_MEMORY: u64 = 128 << 20;
/// A row's share of a hash table, and its group's number.
const GROUPING_BYTES: u64 = 16;

/// How large a slice should be, with so many of the scan's stored bytes to go, of so many in all.
pub fn slice_size(pipeline: &Pipeline, gpu: Option<&Gpu>, spec: &ScanSpec, [left, all]: [u64; 2]) -> SliceSize {
    let (shares, (least, most), memory_bytes) = match gpu {
        Some(gpu) => (gpu.pool.threads(), GPU_TASK_BYTES, gpu.lane_bytes()),
        None => (2 * pipeline.cpu_pool.threads(), CPU_TASK_BYTES, CPU_TASK_MEMORY),
    };
    let grouping = matches!(&spec.output, Output::Aggregates(aggregation) if !aggregation.keys.is_empty());
    SliceSize {
        stored_bytes: (left / shares as u64).clamp(least, most).min((all / shares as u64).max(SMALL_SCAN_TASK_BYTES)),
        memory_bytes,
        row_bytes: decoded_bytes(spec, spec.filter_columns())
            + decoded_bytes(spec, spec.output_columns())
            + if grouping { GROUPING_BYTES } else { 0 },
        zstd_scratch: gpu.is_some(),
        in_segments: false,
    }
}

/// About how large a task's result is, if all of its rows pass the filter.
pub fn result_bytes(spec: &ScanSpec, task: &Task) -> usize {
    if !matches!(spec.output, Output::Rows(_)) {
        return 0;
    }
    let of_slice = |slice: &Slice| {
        let columns = spec.output_columns();
        let chunks = columns.iter().filter_map(|&column| slice.unit.stored(column)).flat_map(|stored| &stored.chunks);
        let per_row = |chunk: &Chunk| {
            slice.unit.file.footer.chunk(chunk.id).uncompressed_size().max(0) as u64 / chunk.map.rows.max(1)
        };
        let uncompressed = chunks.map(per_row).fold(0, u64::saturating_add);
        slice.rows.count().saturating_mul(uncompressed.saturating_add(decoded_bytes(spec, columns)))
    };
    task.slices.iter().map(of_slice).fold(0, u64::saturating_add).min(u32::MAX.into()) as usize
}

/// The size of a decoded row of these columns, without the bytes of its strings.
pub fn decoded_bytes(spec: &ScanSpec, columns: BTreeSet<usize>) -> u64 {
    let width = |column: usize| element_bytes(spec.columns.field(column).data_type(), Purpose::Output).unwrap_or(16);
    columns.into_iter().map(|column| u64::from(width(column)) + 1).sum()
}
