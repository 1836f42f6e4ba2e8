//! Sorts a table.

use std::sync::Arc;

use pagescan_kernels::Lane;
use pagescan_kernels::abi::{KeyColumn, Slot};
use pagescan_protocol::fragment::Order;

use super::layout::Layout;
use super::table::Table;
use crate::gpu::heap::Heap;
use crate::gpu::stop::Stop;

pub fn sort_keys(layout: &Layout, keys: &[(usize, Order)]) -> Vec<KeyColumn> {
    keys.iter().map(|&(column, order)| layout.key(column, Some(order))).collect()
}

/// With a limit, only so many of the first rows are kept.
pub fn sort(
    lane: &mut Lane,
    heap: &Arc<Heap>,
    table: Table,
    keys: &[(usize, Order)],
    limit: Option<u64>,
) -> Result<Table, Stop> {
    let count = limit.unwrap_or(u64::MAX).min(table.count.into()) as u32;
    if table.count <= 1 {
        return Ok(Table { count, ..table });
    }
    lane.begin()?;
    let half = table.count as usize * size_of::<Slot>();
    let entries = heap.allocate(lane.device(), 2 * half)?;
    let rows = heap.allocate(lane.device(), count as usize * table.layout.row_bytes())?;
    let keyed = table.keyed(lane, &sort_keys(&table.layout, keys))?;
    // SAFETY: all has just been sized for the table, and lives until the lane has finished.
    unsafe { lane.sort_rows(keyed, [entries.address(), entries.address().plus(half)], rows.address(), count) }?;
    lane.finish()?;
    Ok(Table { rows, count, ..table })
}
