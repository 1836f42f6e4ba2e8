//! Finds the rows of cached units that pass a filter, and fetches rows.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::{Hit, Ptr, QueryArgs, UnpackTarget};
use pagescan_protocol::query_id::MOMENTS;
use pagescan_protocol::work::ScanSpec;

use super::unit::{CachedUnit, UnitTiles};
use crate::gpu::cache::Visit;
use crate::gpu::decode::decoder::DeviceColumn;
use crate::gpu::decode::output;
use crate::gpu::decode::pack::{Packed, finish_leaves};
use crate::gpu::decode::tile_table::Work;
use crate::gpu::plan::layout::{Purpose, element_bytes, planes_of};
use crate::gpu::query::program::TileKernel;
use crate::gpu::stop::Stop;
use crate::task::columns::Columns;

/// This many hits are fetched together with their number, which spares a lookup a second wait.
const LIKELY_HITS: usize = 1024;

/// What a filter leaves of each unit.
pub enum Selected {
    /// Its rows, in no order.
    Rows(Vec<Vec<Range<u64>>>),
    /// Whether it has any. There were too many to list.
    Many(Vec<bool>),
}

/// The units' filter columns are cached, and they have fewer than 2^31 rows. `None` if that has ceased to hold.
pub fn select(
    lane: &mut Lane,
    spec: &ScanSpec,
    TileKernel { step, program }: &TileKernel,
    visit: &Visit,
    units: &[CachedUnit],
    max_rows: usize,
) -> Result<Option<Selected>, Stop> {
    // Loading the kernel may take memory back from the cache, which must not be in use by then.
    lane.device().query_kernel(*step, program.code())?;
    lane.begin()?;
    let Some(tiles) = UnitTiles::new(lane, spec, visit, units, (&program.planes, Work::Strides))? else {
        return Ok(None);
    };
    let (stretches, capacity) = (&tiles.table.stretches, max_rows.min(lane.device_bytes() / 2 / size_of::<Hit>()));
    let (counts, hits) = (lane.upload(&vec![0_u32; 1 + stretches.len()])?, lane.allocate(capacity * size_of::<Hit>())?);
    let args =
        QueryArgs { tiles: tiles.table.upload(lane)?, counts, hits, capacity: capacity as u32, ..QueryArgs::default() };
    let first =
        [(counts, (1 + stretches.len()) * size_of::<u32>()), (hits, capacity.min(LIKELY_HITS) * size_of::<Hit>())];
    // SAFETY: the table has the program's planes, and the counts and hits have just been given their sizes.
    let mut fetched = unsafe {
        program.run(lane, *step, &BTreeMap::new(), args.tiles.count as usize, args)?;
        lane.download(&first)?
    };
    tracing::trace!(target: MOMENTS, "the kernel has ended");
    let count = fetched[0].typed::<u32>()[0] as usize;
    if count > capacity {
        let mut any = vec![false; units.len()];
        for (stretch, &own) in stretches.iter().zip(&fetched[0].typed::<u32>()[1..]) {
            any[tiles.segments[stretch.segment as usize].0] |= own > 0;
        }
        return Ok(Some(Selected::Many(any)));
    }
    if count > LIKELY_HITS {
        // SAFETY: the count is within the capacity.
        fetched[1] = unsafe { lane.download(&[(hits, count * size_of::<Hit>())]) }?.remove(0);
    }
    let mut rows = vec![Vec::new(); units.len()];
    for hit in &fetched[1].typed::<Hit>()[..count] {
        let (unit, within) = &tiles.segments[stretches[hit.stretch as usize].segment as usize];
        let row = within.start + u64::from(hit.row);
        rows[*unit].push(row..row + 1);
    }
    Ok(Some(Selected::Rows(rows)))
}

/// All rows of the units, without a filter. Their columns are all cached. `None` if that has ceased to hold.
pub fn gather(
    lane: &mut Lane,
    (spec, projection): (&ScanSpec, &[usize]),
    visit: &Visit,
    units: &[CachedUnit],
) -> Result<Option<Vec<RecordBatch>>, Stop> {
    let rows = units.iter().map(|unit| unit.work.rows.count()).sum::<u64>() as usize;
    let (mut columns, output) = (Columns::new(rows as u64), spec.output_columns());
    if !output.is_empty() {
        let type_of = |column: usize| spec.columns.field(column).data_type();
        let planes = Vec::from_iter(output.iter().map(|&column| (column, planes_of(type_of(column)).unwrap_or(1))));
        lane.begin()?;
        let Some(tiles) = UnitTiles::new(lane, spec, visit, units, (&planes, Work::Rows))? else { return Ok(None) };
        let (mut targets, mut packed, mut first_plane) = (Vec::new(), Vec::new(), 0);
        for &(column, plane_count) in &planes {
            let Some(element_bytes) = element_bytes(type_of(column), Purpose::Output) else { return Ok(None) };
            let (bytes, plane_count) = (rows * element_bytes as usize, plane_count as u32);
            let valid = if tiles.table.has_nulls(first_plane as usize) { lane.allocate(rows)? } else { Ptr::NULL };
            let values = lane.allocate(bytes)?;
            let wants_views = matches!(type_of(column), DataType::Utf8View | DataType::BinaryView).into();
            targets.push(UnpackTarget { values, valid, first_plane, plane_count, element_bytes, wants_views });
            packed.push(Packed::flat(type_of(column), DeviceColumn { values, valid }, bytes, rows));
            first_plane += plane_count;
        }
        let source = tiles.table.upload(lane)?;
        // SAFETY: each target has just been given an element for each row, and `tiles` outlives the download.
        unsafe { lane.unpack_tiles(source, &targets, (Ptr::NULL, Ptr::NULL)) }?;
        finish_leaves(lane, packed.iter_mut().collect(), Lane::allocate)?;
        let arrays = output::to_host(lane, &packed, output.iter().map(|&column| type_of(column)))?;
        columns.append(output.iter().copied().zip(arrays));
    }
    Ok(Some(columns.batches(projection, &spec.output_schema())?))
}
