//! Puts decoded columns in Arrow's layout, and hands them over on the host or on the device.

use std::collections::BTreeMap;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use pagescan_kernels::abi::Ptr;
use pagescan_kernels::{DeviceBuffer, HostBytes, Lane};
use pagescan_shared::types::{plain_type, table_type};

use super::Stop;
use super::batch::{Batch, DeviceColumn, Selection};
use super::layout::{Purpose, element_bytes};
use crate::Error;

/// A flat Arrow array whose buffers are in GPU memory. All work on them has finished.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceArray {
    /// The Arrow type. Text and bytes are `Utf8` and `Binary`, with 32-bit offsets.
    pub data_type: DataType,
    /// The number of rows.
    pub rows: usize,
    /// A bit for each row, set where it is not null. `None` if the column cannot hold nulls.
    pub validity: Option<DeviceBuffer>,
    /// For text and bytes, `rows + 1` offsets into `values`.
    pub offsets: Option<DeviceBuffer>,
    /// The values: elements, bits, or the bytes of strings.
    pub values: DeviceBuffer,
}

type Region = (Ptr, usize);

/// An array in Arrow's layout, within a lane.
pub struct Packed {
    data_type: DataType,
    rows: usize,
    validity: Option<Region>,
    offsets: Option<Region>,
    values: Region,
}

type Allocate = fn(&mut Lane, usize) -> pagescan_kernels::Result<Ptr>;

/// Decodes the selected rows of these columns, of which there must be some. The arrays' buffers come from `allocate`.
pub fn pack(
    batch: &mut Batch<'_>,
    columns: &[usize],
    selection: Option<&Selection>,
    allocate: Allocate,
) -> Result<Vec<Packed>, Stop> {
    let (rows, schema) = (batch.rows(selection), &batch.spec.columns);
    let is_text = |column: usize| matches!(schema.field(column).data_type(), DataType::Utf8View | DataType::BinaryView);
    let is_bool = |column: usize| *schema.field(column).data_type() == DataType::Boolean;
    batch.load(columns, selection)?;
    let mut decoded = BTreeMap::new();
    for &column in columns {
        let allocate = if is_text(column) || is_bool(column) { Lane::allocate } else { allocate };
        decoded.insert(column, batch.new_column(column, Purpose::Output, rows, allocate)?);
    }
    batch.decode(&decoded, Purpose::Output, selection)?;

    let lane = &mut *batch.lane;
    let texts: Vec<Ptr> =
        columns.iter().filter(|&&column| is_text(column)).map(|column| decoded[column].values).collect();
    let mut sizes = string_sizes(lane, &texts, rows)?.into_iter();
    let mut packed = Vec::with_capacity(columns.len());
    for &column in columns {
        let DeviceColumn { values, valid } = decoded[&column];
        let data_type = schema.field(column).data_type();
        let validity = (valid != Ptr::NULL).then(|| pack_bits(lane, valid, rows, allocate)).transpose()?;
        let (offsets, values) = match is_text(column).then(|| sizes.next()).flatten() {
            Some(sizes) => gather_strings(lane, values, rows, sizes.typed(), allocate)
                .map(|(offsets, bytes)| (Some(offsets), bytes))?,
            None if is_bool(column) => (None, pack_bits(lane, values, rows, allocate)?),
            None => (None, (values, rows * element_bytes(data_type, Purpose::Output).unwrap_or(0) as usize)),
        };
        packed.push(Packed { data_type: plain_type(data_type), rows, validity, offsets, values });
    }
    Ok(packed)
}

fn pack_bits(lane: &mut Lane, bytes: Ptr, rows: usize, allocate: Allocate) -> Result<Region, Stop> {
    let size = rows.div_ceil(32) * 4;
    let bits = allocate(lane, size)?;
    // SAFETY: `bytes` is a decoded array of `rows` bytes, and `bits` has just been given its size.
    unsafe { lane.pack_bits(bytes, bits, rows) }?;
    Ok((bits, size))
}

/// The size of each block of each column of views, for one wait in all.
fn string_sizes(lane: &mut Lane, columns: &[Ptr], rows: usize) -> Result<Vec<HostBytes>, Stop> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    // SAFETY: each column is a decoded array of `rows` views, and each region is what `size_strings` allocated.
    unsafe {
        let size = |&views: &Ptr| Ok((lane.size_strings(views, rows)?, Lane::blocks_for(rows) * size_of::<u64>()));
        let regions = columns.iter().map(size).collect::<Result<Vec<Region>, Stop>>()?;
        Ok(lane.download(&regions)?)
    }
}

fn gather_strings(
    lane: &mut Lane,
    views: Ptr,
    rows: usize,
    sizes: &[u64],
    allocate: Allocate,
) -> Result<(Region, Region), Stop> {
    let mut total = 0;
    let start = |size: &u64| {
        total += size;
        total - size
    };
    let starts: Vec<u64> = sizes.iter().map(start).collect();
    let total = i32::try_from(total).map_err(|_| Stop::PoolFull)? as usize;
    let (offsets, bytes) = (allocate(lane, (rows + 1) * 4)?, allocate(lane, total)?);
    // SAFETY: the starts and both allocations follow from these views' sizes.
    unsafe { lane.gather_strings(views, rows, &starts, offsets, bytes) }?;
    Ok(((offsets, (rows + 1) * 4), (bytes, total)))
}

/// Downloads arrays, and gives each the table's layout.
pub fn to_host(lane: &mut Lane, packed: &[Packed]) -> Result<Vec<ArrayRef>, Stop> {
    let regions = packed.iter().flat_map(|array| [array.validity, array.offsets, Some(array.values)]);
    // SAFETY: `pack` allocated each region.
    let downloaded = unsafe { lane.download(&regions.flatten().collect::<Vec<_>>()) }?;
    let mut buffers = downloaded.into_iter().map(|bytes| {
        let (words, length) = bytes.into_parts();
        Buffer::from_vec(words).slice_with_length(0, length)
    });
    let build = |array: &Packed| {
        let validity = array.validity.and_then(|_| buffers.next());
        let data = buffers.by_ref().take(1 + usize::from(array.offsets.is_some())).collect();
        let builder =
            ArrayData::builder(array.data_type.clone()).len(array.rows).null_bit_buffer(validity).buffers(data);
        // Only text can be invalid. The CPU's decoder will name the page that holds it.
        let built = builder.build().map_err(|_| Stop::NeedsCpu("text that is not UTF-8".to_owned()))?;
        Ok(cast(&make_array(built), &table_type(&array.data_type)).map_err(Error::from)?)
    };
    packed.iter().map(build).collect()
}

/// Takes over an array whose buffers came from [`Lane::allocate_result`].
pub fn to_device(lane: &mut Lane, packed: Packed) -> Result<DeviceArray, Stop> {
    let mut buffers = lane.take_results()?;
    let mut take = |(address, _): Region| {
        let at = buffers.iter().position(|buffer| buffer.address() == address.0);
        at.map(|at| buffers.swap_remove(at)).ok_or_else(|| Error::internal("a result lies in a lane's pool"))
    };
    Ok(DeviceArray {
        data_type: packed.data_type,
        rows: packed.rows,
        validity: packed.validity.map(&mut take).transpose()?,
        offsets: packed.offsets.map(&mut take).transpose()?,
        values: take(packed.values)?,
    })
}
