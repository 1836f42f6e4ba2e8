//! From a table's rows to arrays that stay on the GPU.

use std::ops::Range;

use arrow::datatypes::{DataType, Schema};
use pagescan_format::types::plain_type;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::ColumnArgs;
use pagescan_protocol::device::DeviceBatch;

use super::table::Table;
use crate::gpu::decode::decoder::DeviceColumn;
use crate::gpu::decode::pack::{Packed, finish_leaves};
use crate::gpu::plan::layout::{Purpose, element_bytes};
use crate::gpu::results::{Keeper, has_type};
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

/// Whether these columns have the result's types as they are.
pub fn can_keep(table: &Table, columns: &[usize], result: &Schema) -> bool {
    columns.iter().zip(result.fields()).all(|(&column, field)| {
        let own = &table.layout.columns[column].data_type;
        !matches!(own, DataType::FixedSizeBinary(_)) && has_type(&plain_type(own), field.data_type())
    })
}

/// These columns of the first of these rows, which are taken off the range. That is all of them, if their text fits.
pub fn keep(
    lane: &mut Lane,
    keeper: &Keeper,
    table: &Table,
    rows: &mut Range<u32>,
    columns: &[usize],
) -> Result<DeviceBatch, Stop> {
    let mut count = rows.len() as u32;
    loop {
        match keep_all(lane, keeper, table, rows.start..rows.start + count, columns) {
            Err(Stop::PoolFull) if count > 1 => count /= 2,
            outcome => return outcome.inspect(|_| rows.start += count),
        }
    }
}

fn keep_all(
    lane: &mut Lane,
    keeper: &Keeper,
    table: &Table,
    rows: Range<u32>,
    columns: &[usize],
) -> Result<DeviceBatch, Stop> {
    lane.begin()?;
    let (count, mut arrays) = (rows.len(), Vec::new());
    for &column in columns {
        let data_type = &table.layout.columns[column].data_type;
        let width = element_bytes(data_type, Purpose::Output);
        let width = width.ok_or_else(|| Stop::NeedsCpu(CpuReason::Type(data_type.clone())))?;
        let bytes = count * width as usize;
        let array = DeviceColumn { values: lane.allocate(bytes)?, valid: lane.allocate(count)? };
        let args = ColumnArgs {
            rows: table.row(rows.start),
            values: array.values,
            valid: array.valid,
            column: table.layout.key(column, None),
            count: count as u32,
            words: table.layout.words() as u32,
            element_bytes: width,
        };
        // SAFETY: the rows are the table's, and the arrays have just been given their sizes.
        unsafe { lane.take_column(args) }?;
        arrays.push((Packed::flat(data_type, array, bytes, count), data_type));
    }
    finish_leaves(lane, arrays.iter_mut().map(|(packed, _)| packed).collect(), Lane::allocate)?;
    keeper.keep(lane, &arrays, count)
}
