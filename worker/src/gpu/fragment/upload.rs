//! From Arrow's arrays to those that a generated kernel reads, for rows that the CPU has decoded or computed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type};
use pagescan_format::types::Class;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Ptr, View};

use crate::Error;
use crate::gpu::decode::decoder::DeviceColumn;
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

pub fn upload(lane: &mut Lane, array: &ArrayRef) -> Result<DeviceColumn, Stop> {
    let valid = match array.nulls() {
        Some(nulls) => lane.upload(&Vec::from_iter(nulls.iter().map(u8::from)))?,
        None => Ptr::NULL,
    };
    let values = match (array.data_type(), array.data_type().primitive_width()) {
        (DataType::Boolean, _) => lane.upload(&Vec::from_iter(array.as_boolean().values().iter().map(u8::from)))?,
        (DataType::Decimal128(..=18, _), _) => {
            let narrow = |value: Option<i128>| i64::try_from(value.unwrap_or_default());
            let values: Result<Vec<_>, _> = array.as_primitive::<Decimal128Type>().iter().map(narrow).collect();
            lane.upload(&values.map_err(|_| Stop::NeedsCpu(CpuReason::InvalidValues))?)?
        }
        (data_type, Some(width)) if Class::of(data_type).is_some() => {
            let data = array.to_data();
            lane.upload(&data.buffers()[0][data.offset() * width..][..data.len() * width])?
        }
        _ => views(lane, array)?,
    };
    Ok(DeviceColumn { values, valid })
}

fn views(lane: &mut Lane, array: &ArrayRef) -> Result<Ptr, Stop> {
    let texts = cast(array, &DataType::LargeBinary).map_err(Error::from)?;
    let (offsets, bytes) = (texts.as_binary::<i64>().offsets(), texts.as_binary::<i64>().values());
    let start = lane.upload(&bytes[offsets[0] as usize..offsets[texts.len()] as usize])?;
    let view =
        |ends: &[i64]| View { data: start.plus((ends[0] - offsets[0]) as usize), length: (ends[1] - ends[0]) as u64 };
    Ok(lane.upload(&Vec::from_iter(offsets.windows(2).map(view)))?)
}
