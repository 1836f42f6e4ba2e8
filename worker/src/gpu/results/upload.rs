//! Copies a result's rows from the host, where the CPU has made them.

use arrow::array::{ArrayData, MutableArrayData, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use pagescan_kernels::Lane;
use pagescan_protocol::device::{Array, DeviceBatch};

use super::keep::Keeper;
use crate::Error;
use crate::gpu::stop::Stop;

/// A slice shares its buffers with the rows around it. This one has its own.
fn compact(data: &ArrayData) -> Result<ArrayData, Error> {
    let mut own = MutableArrayData::new(vec![data], false, data.len());
    own.try_extend(0, 0, data.len())?;
    Ok(own.freeze())
}

/// With the addresses that it has on the host.
fn described(data: &ArrayData) -> Result<Array, Error> {
    if let DataType::Union(..) = data.data_type() {
        return Err(Error::unsupported("a column of a union type cannot go to a GPU; select its members instead"));
    }
    let region = |buffer: &Buffer| (buffer.as_ptr() as u64, buffer.len());
    Ok(Array {
        data_type: data.data_type().clone(),
        rows: data.len(),
        nulls: 0,
        list_length: None,
        validity: data.nulls().map(|nulls| region(nulls.buffer())),
        buffers: data.buffers().iter().map(region).collect(),
        children: data.child_data().iter().map(described).collect::<Result<_, _>>()?,
    })
}

impl Keeper {
    pub fn upload(&self, lane: &mut Lane, batch: &RecordBatch) -> Result<DeviceBatch, Stop> {
        let arrays = batch.columns().iter().map(|array| compact(&array.to_data())).collect::<Result<Vec<_>, _>>()?;
        let columns = arrays.iter().map(described).collect::<Result<_, _>>()?;
        lane.begin()?;
        // SAFETY: each region is a buffer of `arrays`, and its place in the block is padded.
        let kept = self.in_one_block(lane, columns, batch.num_rows(), |lane, to, (from, bytes)| unsafe {
            lane.write(to, std::slice::from_raw_parts(from as *const u8, bytes))
        })?;
        Ok(DeviceBatch { from_host: true, ..kept })
    }
}
