//! From a lane's arrays to a batch that outlives the lane.

use std::sync::Arc;

use arrow::datatypes::DataType;
use pagescan_format::types::list_item;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Inquiry, Ptr, Question};
use pagescan_protocol::device::{Array, DeviceBatch, Region, device_type};

use super::memory::ResultMemory;
use crate::gpu::decode::pack::Packed;
use crate::gpu::stop::Stop;
use crate::task::CpuReason;

/// What DLPack asks of a tensor's address. Arrow and cuDF ask for 64.
const ALIGNMENT: usize = 256;

#[derive(Clone)]
pub struct Keeper {
    pub memory: Arc<ResultMemory>,
    /// The GPU's ordinal.
    pub gpu: usize,
    /// What a scan's unread batches may take.
    pub ahead_bytes: usize,
}

/// Whether what the GPU has `made` holds the values of the `wanted` type as it is. Otherwise the host must convert it.
pub fn has_type(made: &DataType, wanted: &DataType) -> bool {
    match (made, wanted) {
        (DataType::Struct(own), DataType::Struct(fields)) => {
            own.iter().map(|field| field.name()).eq(fields.iter().map(|field| field.name()))
                && own.iter().zip(fields).all(|(own, field)| has_type(own.data_type(), field.data_type()))
        }
        (DataType::Map(own, _), DataType::Map(entries, _)) => has_type(own.data_type(), entries.data_type()),
        _ => match list_item(made).zip(list_item(wanted)) {
            Some((own, item)) => has_type(own.data_type(), item.data_type()),
            None => *made == device_type(wanted) && *made != DataType::Null,
        },
    }
}

fn described(packed: &Packed) -> Array {
    let region = |(address, bytes): (Ptr, usize)| (address.0, bytes);
    Array {
        data_type: packed.data_type.clone(),
        rows: packed.rows,
        nulls: 0,
        list_length: None,
        validity: packed.validity.map(region),
        buffers: [packed.offsets, packed.values].into_iter().flatten().map(region).collect(),
        children: packed.children.iter().map(described).collect(),
    }
}

/// Whether the lists that the type gives a length have it.
fn has_lengths(array: &Array, wanted: &DataType) -> bool {
    match wanted {
        DataType::FixedSizeList(_, length) if array.rows > 0 && array.list_length != Some(*length as usize) => false,
        DataType::Struct(fields) => {
            array.children.iter().zip(fields).all(|(child, field)| has_lengths(child, field.data_type()))
        }
        DataType::Map(entries, _) => has_lengths(&array.children[0], entries.data_type()),
        _ => list_item(wanted).is_none_or(|item| has_lengths(&array.children[0], item.data_type())),
    }
}

impl Keeper {
    /// Each array has this many rows, and [`has_type`] holds for the type beside it.
    pub fn keep(&self, lane: &mut Lane, arrays: &[(Packed, &DataType)], rows: usize) -> Result<DeviceBatch, Stop> {
        let columns = arrays.iter().map(|(packed, _)| described(packed)).collect();
        // SAFETY: each region is a packed array's, and the block outlives the wait that follows.
        let batch = self
            .in_one_block(lane, columns, rows, |lane, to, (from, bytes)| unsafe { lane.copy(to, Ptr(from), bytes) })?;
        match batch.columns.iter().zip(arrays).all(|(array, (_, wanted))| has_lengths(array, wanted)) {
            true => Ok(batch),
            false => Err(Stop::NeedsCpu(CpuReason::InvalidValues)),
        }
    }

    /// `fill` queues the copy of a region to its place.
    pub(super) fn in_one_block(
        &self,
        lane: &mut Lane,
        mut columns: Vec<Array>,
        rows: usize,
        fill: impl Fn(&mut Lane, Ptr, Region) -> pagescan_kernels::Result<()>,
    ) -> Result<DeviceBatch, Stop> {
        let room = |(_, bytes): Region| bytes.max(1).next_multiple_of(ALIGNMENT);
        let bytes = columns.iter().flat_map(Array::all).flat_map(Array::regions).map(room).sum();
        let lent = self.memory.lend(lane.device(), bytes)?;
        let (mut next, mut moves) = (lent.address, Vec::new());
        for column in &mut columns {
            column.change_all(&mut |array| {
                for region in array.validity.iter_mut().chain(&mut array.buffers) {
                    moves.push((next, *region));
                    (region.0, next) = (next.0, next.plus(room(*region)));
                }
            });
        }
        moves.into_iter().filter(|(_, (_, bytes))| *bytes > 0).try_for_each(|(to, from)| fill(lane, to, from))?;
        inspect(lane, &mut columns)?;
        Ok(DeviceBatch { rows, columns, gpu: self.gpu, from_host: false, memory: Arc::new(lent) })
    }

    /// So many of the batch's first rows, in the same memory.
    pub fn head(lane: &mut Lane, mut batch: DeviceBatch, rows: usize) -> Result<DeviceBatch, Stop> {
        fn cut(array: &mut Array, rows: usize) {
            array.rows = rows;
            if let DataType::Struct(_) = array.data_type {
                array.children.iter_mut().for_each(|child| cut(child, rows));
            }
        }
        batch.rows = rows.min(batch.rows);
        batch.columns.iter_mut().for_each(|column| cut(column, batch.rows));
        lane.begin()?;
        // Each round tells how many items the next level of lists has left. Those of uneven lists make no tensor anyway.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            inspect(lane, &mut batch.columns)?;
            for column in &mut batch.columns {
                column.change_all(&mut |array| {
                    let items = array.list_length.map(|length| length * array.rows);
                    if let Some(items) = items.filter(|&items| items < array.children[0].rows) {
                        cut(&mut array.children[0], items);
                        has_changed = true;
                    }
                });
            }
        }
        Ok(batch)
    }
}

fn inquiries(array: &Array) -> impl Iterator<Item = (Question, Inquiry)> + use<> {
    let ask = |question: Question, data: u64, offsets: u64| {
        let rows = array.rows as u32;
        (question, Inquiry { data: Ptr(data), offsets: Ptr(offsets), rows, question: question as u32 })
    };
    let of_values = match array.data_type {
        DataType::Utf8 => Some(ask(Question::BadText, array.buffers[1].0, array.buffers[0].0)),
        DataType::List(_) => Some(ask(Question::OtherLengths, 0, array.buffers[0].0)),
        _ => None,
    };
    array.validity.map(|(bits, _)| ask(Question::Nulls, bits, 0)).into_iter().chain(of_values)
}

/// Waits for the lane, counts nulls, measures lists and checks text.
fn inspect(lane: &mut Lane, columns: &mut [Array]) -> Result<(), Stop> {
    let asked = columns.iter().flat_map(Array::all).flat_map(inquiries).map(|(_, inquiry)| inquiry);
    // SAFETY: each is about an array of its rows, in a block of aligned buffers.
    let (mut findings, mut is_valid) = (unsafe { lane.inspect(&Vec::from_iter(asked)) }?.into_iter(), true);
    for column in columns {
        column.change_all(&mut |array| {
            for ((question, _), finding) in inquiries(array).zip(&mut findings) {
                match question {
                    Question::Nulls => array.nulls = finding.count as usize,
                    Question::OtherLengths => {
                        array.list_length = (finding.count == 0).then_some(finding.first_length as usize);
                    }
                    Question::BadText => is_valid &= finding.count == 0,
                }
            }
            if array.data_type == DataType::Null {
                array.nulls = array.rows;
            }
        });
    }
    // The CPU's decoder will name the page that holds it.
    if is_valid { Ok(()) } else { Err(Stop::NeedsCpu(CpuReason::InvalidValues)) }
}
