//! Hands packed arrays over, on the host or on the device.

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use pagescan_format::types::{plain_type, table_type};
use pagescan_kernels::{DeviceBuffer, Lane};

use super::pack::{Packed, Region};
use crate::Error;
use crate::cpu::adapt::adapt;
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

/// An Arrow array whose buffers are in GPU memory: flat values, within any number of lists. All work on them has
/// finished.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceArray {
    /// The values' Arrow type. Text and bytes are `Utf8` and `Binary`, with 32-bit offsets.
    pub data_type: DataType,
    /// The number of values, which without lists is the number of rows.
    pub rows: usize,
    /// A bit for each value, set where it is not null. `None` if none can be.
    pub validity: Option<DeviceBuffer>,
    /// For text and bytes, `rows + 1` offsets into `values`.
    pub offsets: Option<DeviceBuffer>,
    /// The values: elements, bits, or the bytes of strings.
    pub values: DeviceBuffer,
    /// The lists around the values, outermost first.
    pub lists: Vec<DeviceList>,
}

/// One level of lists in GPU memory, as in Arrow's `List`.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceList {
    /// The number of lists.
    pub rows: usize,
    /// A bit for each list, set where it is not null. `None` if none can be.
    pub validity: Option<DeviceBuffer>,
    /// `rows + 1` offsets of 32 bits, into the next level's lists or into the values.
    pub offsets: DeviceBuffer,
}

fn regions(array: &Packed) -> Vec<Region> {
    let own = [array.validity, array.offsets, array.values].into_iter().flatten();
    own.chain(array.children.iter().flat_map(regions)).collect()
}

/// Takes buffers in the order of [`regions`].
fn assemble(array: &Packed, buffers: &mut dyn Iterator<Item = Buffer>) -> Result<ArrayData, ArrowError> {
    let validity = array.validity.and_then(|_| buffers.next());
    let own = buffers.take(array.offsets.iter().chain(&array.values).count()).collect();
    if array.data_type == DataType::Null {
        return Ok(ArrayData::new_null(&DataType::Null, array.rows));
    }
    let children = array.children.iter().map(|child| assemble(child, buffers)).collect::<Result<_, _>>()?;
    let builder = ArrayData::builder(array.data_type.clone()).len(array.rows).null_bit_buffer(validity);
    builder.buffers(own).child_data(children).build()
}

/// Downloads arrays, and gives each its type in the table.
pub fn to_host<'a>(
    lane: &mut Lane,
    packed: &[Packed],
    types: impl Iterator<Item = &'a DataType>,
) -> Result<Vec<ArrayRef>, Stop> {
    // SAFETY: `pack` allocated each region.
    let downloaded = unsafe { lane.download(&Vec::from_iter(packed.iter().flat_map(regions))) }?;
    let mut buffers = downloaded.into_iter().map(|bytes| {
        let (words, length) = bytes.into_parts();
        Buffer::from_vec(words).slice_with_length(0, length)
    });
    let build = |(array, data_type): (&Packed, &DataType)| {
        let built = make_array(assemble(array, &mut buffers)?);
        adapt(&if array.children.is_empty() { cast(&built, &table_type(&array.data_type))? } else { built }, data_type)
    };
    // Such as text that is not UTF-8. The CPU's decoder will name the page that holds it.
    packed.iter().zip(types).map(build).collect::<Result<_, _>>().map_err(|_| Stop::NeedsCpu(CpuReason::InvalidValues))
}

/// Takes over a leaf within its lists, whose buffers came from [`Lane::allocate_result`].
pub fn to_device(lane: &mut Lane, mut packed: Packed, data_type: &DataType) -> Result<DeviceArray, Stop> {
    if packed.data_type != plain_type(data_type) || packed.leaves()[0].data_type == DataType::Null {
        return Err(Stop::NeedsCpu(CpuReason::Type(data_type.clone())));
    }
    let mut buffers = lane.take_results()?;
    let mut take = |region: Option<Region>| {
        let at = buffers.iter().position(|buffer| region.is_some_and(|(address, _)| buffer.address() == address.0))?;
        Some(buffers.swap_remove(at))
    };
    let (mut lists, missing) = (Vec::new(), || Error::internal("a result lies in a lane's pool"));
    while let Some(item) = packed.children.pop() {
        lists.push(DeviceList {
            rows: packed.rows,
            validity: take(packed.validity),
            offsets: take(packed.offsets).ok_or_else(missing)?,
        });
        packed = item;
    }
    let (validity, offsets, values) =
        (take(packed.validity), take(packed.offsets), take(packed.values).ok_or_else(missing)?);
    Ok(DeviceArray { data_type: packed.data_type, rows: packed.rows, validity, offsets, values, lists })
}
