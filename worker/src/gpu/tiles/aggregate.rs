//! Filters and aggregates cached units in one kernel.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryArray, BooleanArray, RecordBatch, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use pagescan_format::types::Class;
use pagescan_format::value::Value;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Partial, QueryArgs, THREADS};
use pagescan_protocol::expr::Aggregation;
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::work::ScanSpec;

use super::unit::{CachedUnit, UnitTiles};
use crate::Error;
use crate::gpu::cache::Visit;
use crate::gpu::decode::pack::gather_strings;
use crate::gpu::decode::tile_table::Work;
use crate::gpu::query::aggregate::{Partials, merge};
use crate::gpu::query::program::TileKernel;
use crate::gpu::stop::Stop;
use crate::task::partial::{to_batches, total_order};

/// Enough that the last blocks leave little of a large GPU idle, and few enough that the host soon merges their states.
const REDUCING_BLOCKS: usize = 2048;
/// More groups are left to ordinary tasks, which send them on a part at a time.
const MAX_GROUPS: usize = 1 << 20;
/// This many groups are fetched together with their number, which spares most queries a second wait.
const LIKELY_GROUPS: usize = 64;

/// The units' columns are all cached, and they have fewer than 2^31 rows. `None` if that has ceased to hold.
pub fn aggregate(
    lane: &mut Lane,
    (spec, aggregation): (&ScanSpec, &Aggregation),
    TileKernel { step, program }: &TileKernel,
    visit: &Visit,
    units: &[CachedUnit],
) -> Result<Option<Vec<RecordBatch>>, Stop> {
    // Loading the kernel may take memory back from the cache, which must not be in use by then.
    lane.device().query_kernel(*step, program.code())?;
    lane.begin()?;
    let Some(tiles) = UnitTiles::new(lane, spec, visit, units, (&program.planes, Work::Strides))? else {
        return Ok(None);
    };
    let rows = units.iter().map(|unit| unit.work.rows.count()).sum::<u64>() as u32;
    let args = QueryArgs { tiles: tiles.table.upload(lane)?, rows, ..QueryArgs::default() };
    let (keys, aggregates) = (aggregation.keys.len(), &aggregation.aggregates);
    let record = keys + program.state_count();
    let record_bytes = record * size_of::<Partial>();
    tracing::trace!(target: MOMENTS, "the kernel has its arguments");
    if keys == 0 {
        let blocks = REDUCING_BLOCKS.min(args.tiles.count as usize);
        let partials = lane.allocate(blocks * record_bytes)?;
        // SAFETY: the table has the program's planes, and each block has its partials.
        let partials = unsafe {
            program.run(lane, *step, &BTreeMap::new(), blocks, QueryArgs { partials, ..args })?;
            lane.download(&[(partials, blocks * record_bytes)])?.remove(0)
        };
        tracing::trace!(target: MOMENTS, "the kernel has ended");
        let states = merge(program, aggregates, partials.typed(), Partials { groups: 1, keys, by_atomics: false })?;
        return Ok(Some(to_batches(states, &spec.output_schema())?));
    }

    let capacity = MAX_GROUPS.min(rows as usize).min(lane.device_bytes() / 2 / record_bytes);
    let table_size = (2 * capacity + 1).next_power_of_two().min(2 * MAX_GROUPS) as u32;
    let (table, counts, partials) =
        (lane.zeroed(table_size)?, lane.upload(&[0_u32])?, lane.allocate(capacity * record_bytes)?);
    let args = QueryArgs { table, table_size, counts, partials, capacity: capacity as u32, ..args };
    // SAFETY: the table has the program's planes, there is a record for `capacity` groups, and more are a fault.
    let (groups, records) = unsafe {
        program.run(lane, *step, &BTreeMap::new(), args.tiles.count as usize, args)?;
        let mut fetched =
            lane.download(&[(counts, size_of::<u32>()), (partials, capacity.min(LIKELY_GROUPS) * record_bytes)])?;
        match fetched[0].typed::<u32>()[0] as usize {
            0 => return Ok(Some(Vec::new())),
            groups @ ..=LIKELY_GROUPS => (groups, fetched.remove(1)),
            groups => (groups, lane.download(&[(partials, groups * record_bytes)])?.remove(0)),
        }
    };
    tracing::trace!(target: MOMENTS, "the kernel has ended");
    let records = &records.typed::<Partial>()[..groups * record];
    let key = |at: usize| Vec::from_iter(records[at..].iter().step_by(record).copied());
    let schema = spec.output_schema();
    let mut arrays = key_arrays(lane, (0..keys).map(|at| (key(at), schema.field(at).data_type())).collect())?;
    arrays.extend(merge(program, aggregates, records, Partials { groups, keys, by_atomics: true })?);
    Ok(Some(to_batches(arrays, &schema)?))
}

/// From each key's part of the records. Text is fetched from where its views point, in one wait for all keys.
fn key_arrays(lane: &mut Lane, keys: Vec<(Vec<Partial>, &DataType)>) -> Result<Vec<ArrayRef>, Stop> {
    let is_text = |data_type: &DataType| Class::of(data_type) == Some(Class::Bytes);
    let mut regions = Vec::new();
    for (parts, _) in keys.iter().filter(|(_, data_type)| is_text(data_type)) {
        let views = lane.upload(&Vec::from_iter(parts.iter().map(|part| part.value)))?;
        let sizes = parts.chunks(THREADS as usize).map(|block| block.iter().map(|part| part.value.high).sum());
        regions.push(gather_strings(lane, views, parts.len(), &Vec::from_iter(sizes), Lane::allocate)?.1);
    }
    // SAFETY: `gather_strings` allocated each region.
    let mut texts = if regions.is_empty() { Vec::new() } else { unsafe { lane.download(&regions) }? }.into_iter();
    let array = |(parts, data_type): &(Vec<Partial>, &DataType)| -> Result<ArrayRef, Error> {
        let nulls = Some(NullBuffer::from_iter(parts.iter().map(|part| part.count > 0)));
        if let Some(text) = is_text(data_type).then(|| texts.next()).flatten() {
            let offsets = OffsetBuffer::from_lengths(parts.iter().map(|part| part.value.high as usize));
            let bytes = BinaryArray::try_new(offsets, text.typed::<u8>().into(), nulls)?;
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            return Ok(cast_with_options(&bytes, data_type, &strict)?);
        }
        let Some(width) = data_type.primitive_width() else {
            return Ok(Arc::new(BooleanArray::new(parts.iter().map(|part| part.value.low != 0).collect(), nulls)));
        };
        let mut values = MutableBuffer::new(width * parts.len());
        for part in parts {
            let value = match data_type.is_floating() {
                true => Value::Float(f64::from_bits(total_order(part.value.low as i64) as u64)),
                false => Value::Int(bytemuck::cast(part.value)),
            };
            values.extend_from_slice(&value.to_le_bytes(width));
        }
        Ok(make_array(
            ArrayData::builder((*data_type).clone()).len(parts.len()).add_buffer(values.into()).nulls(nulls).build()?,
        ))
    };
    Ok(keys.iter().map(array).collect::<Result<_, _>>()?)
}
