//! Gives a join's build side its index. `kernels/cuda/operators/join.cuh` describes it.

use std::sync::Arc;

use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Cell, JoinIndex, KeyedRows, Ptr};

use super::table::{Index, Table};
use crate::gpu::heap::Heap;
use crate::gpu::stop::Stop;

/// Keys are their own positions if that leaves at most so many for each row, or so many in all. Most are only ever
/// cleared, and a probe side that is sorted by the key then reads memory in order.
const POSITIONS_PER_ROW: u64 = 256;
const FEW_POSITIONS: u64 = 1 << 23;
/// As in `join.cuh`.
const POSITIONS_PER_CHAIN: u64 = 16;

pub fn index(
    lane: &mut Lane,
    heap: &Arc<Heap>,
    table: &Table,
    keys: &[usize],
    (nulls_match, has_marks): (bool, bool),
) -> Result<Index, Stop> {
    lane.begin()?;
    let keys = Vec::from_iter(keys.iter().map(|&column| table.layout.key(column, None)));
    let mut ranges = Vec::new();
    for key in keys.chunks(1) {
        let (keyed, is_word) = (table.keyed(lane, key)?, key[0].cell == Cell::Signed as u32 && !nulls_match);
        // SAFETY: the table has that column.
        ranges.push(if is_word { unsafe { lane.measure_keys(keyed) }? } else { None });
    }
    let rows = u64::from(table.count);
    let max_span = (rows * POSITIONS_PER_ROW).max(FEW_POSITIONS).min(heap.room() as u64 / 16).min(1 << 31);
    let mut index = JoinIndex { rows: table.rows.address(), part: table.part, ..JoinIndex::default() };
    let (positions, chains) = match ranges[..] {
        [Some([least, greatest])] if greatest.abs_diff(least) < max_span => {
            (index.least, index.span) = (least as u64, greatest.abs_diff(least) as u32 + 1);
            (index.span.into(), index.span.into())
        }
        _ => {
            let chains = (2 * rows).next_power_of_two();
            index.shift = 64 - (chains * POSITIONS_PER_CHAIN).ilog2();
            (chains * POSITIONS_PER_CHAIN, chains)
        }
    };
    let [bits, heads, marks] = [positions.div_ceil(8), 4 * chains, if has_marks { rows } else { 0 }]
        .map(|bytes| (bytes as usize).next_multiple_of(16));
    let cleared = heap.allocate(lane.device(), bits + heads + marks)?;
    let next = heap.allocate(lane.device(), 4 * rows as usize)?;
    (index.bits, index.next) = (cleared.address(), next.address());
    (index.heads, index.marks) = (index.bits.plus(bits), index.bits.plus(bits + heads));
    let keyed = KeyedRows { nulls_match: nulls_match.into(), ..table.keyed(lane, &keys)? };
    // SAFETY: the memory has just been sized for the table's rows, and for the positions of their keys.
    let has_chains = unsafe {
        lane.clear(cleared.address(), bits + heads + marks)?;
        lane.index_rows(keyed, index)?
    };
    if !has_chains {
        index.next = Ptr::NULL;
    }
    Ok(Index { on_device: index, ranges, _memory: [cleared, next] })
}
