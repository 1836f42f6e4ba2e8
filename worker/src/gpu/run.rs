//! The steps of a task on the GPU.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use pagescan_kernels::abi::{Partial, Ptr};
use pagescan_kernels::{HostBytes, Lane};
use pagescan_shared::expr::{Aggregate, Function};
use pagescan_shared::value::Value;
use pagescan_shared::work::{Output, ScanSpec};

use super::Stop;
use super::batch::{Batch, Selection};
use super::candidates::{Candidates, Survivors};
use super::codegen::{Program, Programs};
use super::layout::Purpose;
use super::output::{self, DeviceArray};
use super::resident::Resident;
use crate::cpu::columns::Columns;
use crate::partial::Partials;
use crate::slice::{Slice, halve};
use crate::{Error, Settings, Stats, cpu};

/// Enough blocks to fill a large GPU, and few enough that their partial states are small.
const AGGREGATE_BLOCKS: usize = 512;

/// Sizes are estimates, and dictionary codes can expand without bound. A task that does not fit is halved this often.
const MOST_HALVINGS: u32 = 10;

pub struct Work<'a> {
    pub spec: &'a ScanSpec,
    pub programs: &'a Programs,
    /// The columns that the slices' route leaves to the CPU, each with its reason.
    pub on_cpu: &'a [(usize, String)],
    /// Whether to read all columns before filtering.
    pub one_phase: bool,
}

/// The slices share one route, and agree in which columns their files have.
pub fn run(
    lane: &mut Lane,
    work: &Work<'_>,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<RecordBatch>, Stop> {
    let parts = in_parts(lane, work.spec, slices, settings, stats, &|batch| match &work.spec.output {
        Output::Aggregates(aggregates) => Ok(vec![aggregate(batch, work, aggregates)?]),
        Output::Rows(projection) => rows(batch, work, projection),
    });
    Ok(parts?.concat())
}

/// Decodes the scan's only column, and leaves it on the device.
pub fn run_to_device(
    lane: &mut Lane,
    spec: &ScanSpec,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<DeviceArray>, Stop> {
    in_parts(lane, spec, slices, settings, stats, &|batch| {
        let packed = output::pack(batch, &[0], None, Lane::allocate_result)?.remove(0);
        output::to_device(batch.lane, packed)
    })
}

/// Runs `job` on the slices, in as many consecutive parts as it takes to fit the lane.
fn in_parts<T>(
    lane: &mut Lane,
    spec: &ScanSpec,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
    job: &dyn Fn(&mut Batch<'_>) -> Result<T, Stop>,
) -> Result<Vec<T>, Stop> {
    let (mut results, mut waiting, mut decoded) = (Vec::new(), vec![(slices.to_vec(), 0)], 0);
    while let Some((slices, halvings)) = waiting.pop() {
        let outcome = Candidates::new(&slices).ok_or(Stop::PoolFull).and_then(|candidates| {
            lane.begin()?;
            let mut batch =
                Batch { lane, spec, slices: &slices, candidates, resident: Resident::default(), settings, stats };
            match job(&mut batch) {
                Ok(result) => Ok((result, batch.resident.data_pages())),
                Err(Stop::Refused(tag, fault)) => Err(batch.resident.blame(&slices, tag, fault).into()),
                Err(stop) => Err(stop),
            }
        });
        match outcome {
            Ok((result, pages)) => {
                results.push(result);
                decoded += pages;
            }
            Err(Stop::PoolFull) => {
                let halves = halve(&slices).filter(|_| halvings < MOST_HALVINGS).ok_or(Stop::PoolFull)?;
                waiting.extend(halves.into_iter().rev().map(|half| (half, halvings + 1)));
            }
            Err(stop) => return Err(stop),
        }
    }
    stats.pages_decoded_gpu += decoded;
    Ok(results)
}

/// Decodes the selected rows of `columns`, runs the program over them, and downloads what it writes.
fn compute(
    batch: &mut Batch<'_>,
    program: &Program,
    columns: BTreeSet<usize>,
    selection: Option<&Selection>,
    blocks: usize,
    output_bytes: usize,
) -> Result<(Ptr, HostBytes), Stop> {
    let rows = batch.rows(selection);
    batch.load(&Vec::from_iter(columns.iter().copied()), selection)?;
    let mut arrays = BTreeMap::new();
    for column in columns {
        arrays.insert(column, batch.new_column(column, Purpose::Compute, rows, Lane::allocate)?);
    }
    batch.decode(&arrays, Purpose::Compute, selection)?;
    let lane = &mut *batch.lane;
    let kernel = lane.device().query_kernel(&program.code)?;
    let (slots, output) = (program.slots(lane, &arrays)?, lane.allocate(output_bytes)?);
    // SAFETY: the slots are the program's own, its columns have each selected row, and both callers
    // size the output for their blocks.
    unsafe {
        lane.run_query(&kernel, blocks, &slots, rows, output)?;
        Ok((output, lane.download(&[(output, output_bytes)])?.remove(0)))
    }
}

fn aggregate(batch: &mut Batch<'_>, work: &Work<'_>, aggregates: &[Aggregate]) -> Result<RecordBatch, Stop> {
    let (mut partials, mut columns) = (Partials::new(aggregates), work.spec.output_columns());
    let (program, selection) = match &work.programs.mask {
        Some(mask) if !work.one_phase => (&work.programs.after_mask, Some(filter(batch, mask)?)),
        _ => {
            columns.append(&mut work.spec.filter_columns());
            (&work.programs.fused, None)
        }
    };
    let program = program.as_ref().ok_or_else(|| Error::internal("an aggregate has no kernel"))?;
    let blocks = Lane::blocks_for(batch.rows(selection.as_ref())).min(AGGREGATE_BLOCKS);
    if blocks == 0 {
        return Ok(partials.finish(work.spec.output_schema())?);
    }
    let (_, states) =
        compute(batch, program, columns, selection.as_ref(), blocks, blocks * aggregates.len() * size_of::<Partial>())?;
    for (at, partial) in
        (0..aggregates.len()).cycle().zip(states.typed::<Partial>()).filter(|(_, partial)| partial.count > 0)
    {
        let value = match aggregates[at].function {
            Function::Count => Value::Int(partial.count.into()),
            _ if aggregates[at].state_type.is_floating() => Value::Float(f64::from_bits(partial.value.low)),
            _ => Value::Int(bytemuck::cast(partial.value)),
        };
        partials.merge(at, value);
    }
    Ok(partials.finish(batch.spec.output_schema())?)
}

fn filter(batch: &mut Batch<'_>, program: &Program) -> Result<Selection, Stop> {
    let rows = batch.candidates.count;
    let (mask, words) =
        compute(batch, program, batch.spec.filter_columns(), None, Lane::blocks_for(rows), rows.div_ceil(32) * 4)?;
    let survivors = Survivors::new(words.typed());
    let ranks = if survivors.count() > 0 { batch.lane.upload(&survivors.ranks)? } else { Ptr::NULL };
    Ok(Selection { survivors, mask, ranks })
}

/// In two phases the filter's pages come first, and of the other columns only pages with a surviving row.
fn rows(batch: &mut Batch<'_>, work: &Work<'_>, projection: &[usize]) -> Result<Vec<RecordBatch>, Stop> {
    let (spec, slices) = (batch.spec, batch.slices);
    let reason =
        |column: usize| work.on_cpu.iter().find(|(other, _)| *other == column).map(|(_, reason)| reason.as_str());
    let (on_gpu, on_host): (Vec<usize>, Vec<usize>) = spec
        .output_columns()
        .iter()
        .partition(|&&column| slices[0].unit.stored(column).is_some() && reason(column).is_none());
    if work.one_phase {
        let mut all = spec.filter_columns();
        all.extend(&on_gpu);
        batch.load(&Vec::from_iter(all), None)?;
    }
    let selection = work.programs.mask.as_ref().map(|mask| filter(batch, mask)).transpose()?;
    let count = batch.rows(selection.as_ref());
    if count == 0 {
        return Ok(Vec::new());
    }

    let mut columns = Columns::new(count as u64);
    let packed = output::pack(batch, &on_gpu, selection.as_ref(), Lane::allocate)?;
    for (at, slice) in slices.iter().enumerate().filter(|_| !on_host.is_empty()) {
        let surviving =
            selection.as_ref().map(|selection| selection.survivors.rows(slice, batch.candidates.of_slice(at)));
        for &column in &on_host {
            let (rows, before) = (surviving.as_ref().unwrap_or(&slice.rows), batch.stats.pages_read);
            cpu::decode::columns(spec, &slice.unit, &[column], rows, batch.settings, &mut columns, batch.stats)?;
            batch.stats.decoded_on_cpu(batch.stats.pages_read - before, reason(column).unwrap_or_default());
        }
    }
    let arrays = output::to_host(batch.lane, &packed)?;
    on_gpu.into_iter().zip(arrays).for_each(|(column, array)| columns.append(column, array));
    Ok(columns.batches(projection, &spec.output_schema())?)
}
