//! The steps of a task on the GPU.

use arrow::array::RecordBatch;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::QueryArgs;
use pagescan_kernels::source::QueryStep;
use pagescan_protocol::work::{Output, ScanSpec};

use super::decode::candidates::Candidates;
use super::decode::decoder::{Batch, Selection};
use super::decode::output;
use super::decode::output::DeviceArray;
use super::decode::pack::pack;
use super::decode::resident::Resident;
use super::query::aggregate;
use super::query::program::{Program, Programs};
use super::{Seat, Stop};
use crate::task::columns::Columns;
use crate::task::slice::{Slice, halve};
use crate::{Settings, Stats, cpu};

/// Sizes are estimates, and dictionary codes can expand without bound. A task that does not fit is halved this often.
const MAX_HALVINGS: u32 = 10;

pub struct Work<'a> {
    pub spec: &'a ScanSpec,
    pub programs: &'a Programs,
    /// The columns that the slices' route leaves to the CPU, each with its reason.
    pub on_cpu: &'a [(usize, String)],
    /// Whether to read all columns before filtering.
    pub one_phase: bool,
}

/// The slices share one route, and agree in which columns their files have and how they store them.
pub fn run(
    seat: &mut Seat<'_>,
    work: &Work<'_>,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<RecordBatch>, Stop> {
    let parts = in_parts(seat, work.spec, slices, settings, stats, &|batch| match &work.spec.output {
        Output::Aggregates(aggregation) => {
            let first = work.programs.filter.as_ref().filter(|_| !work.one_phase);
            let selection = first.map(|program| filter(batch, program)).transpose()?;
            aggregate::run(batch, work.programs, aggregation, selection.as_ref())
        }
        Output::Rows(projection) => rows(batch, work, projection),
    });
    Ok(parts?.concat())
}

/// Decodes the scan's only column, and leaves it on the device.
pub fn run_to_device(
    seat: &mut Seat<'_>,
    spec: &ScanSpec,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
) -> Result<Vec<DeviceArray>, Stop> {
    in_parts(seat, spec, slices, settings, stats, &|batch| {
        let packed = pack(batch, &[0], None, Lane::allocate_result)?.remove(0);
        output::to_device(batch.lane, packed, spec.columns.field(0).data_type())
    })
}

/// Runs `job` on the slices, in as many consecutive parts as it takes to fit the lane.
pub fn in_parts<T>(
    seat: &mut Seat<'_>,
    spec: &ScanSpec,
    slices: &[Slice],
    settings: &Settings,
    stats: &mut Stats,
    job: &dyn Fn(&mut Batch<'_>) -> Result<T, Stop>,
) -> Result<Vec<T>, Stop> {
    let (mut results, mut waiting, mut decoded) = (Vec::new(), vec![(slices.to_vec(), 0)], 0);
    let mut by_host = false;
    while let Some((slices, halvings)) = waiting.pop() {
        let outcome = Candidates::new(&slices).ok_or(Stop::PoolFull).and_then(|candidates| {
            let (lane, readers) = (&mut *seat.lane, seat.readers);
            lane.begin()?;
            let mut batch = Batch {
                lane,
                readers,
                spec,
                slices: &slices,
                candidates,
                resident: Resident::new(by_host),
                settings,
                stats,
            };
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
            Err(Stop::NeedsHost) if !by_host => {
                by_host = true;
                waiting.push((slices, halvings));
            }
            Err(Stop::PoolFull) => {
                let halves = halve(&slices).filter(|_| halvings < MAX_HALVINGS).ok_or(Stop::PoolFull)?;
                waiting.extend(halves.into_iter().rev().map(|half| (half, halvings + 1)));
            }
            Err(stop) => return Err(stop),
        }
    }
    stats.pages_decoded_gpu += decoded;
    Ok(results)
}

fn filter(batch: &mut Batch<'_>, program: &Program) -> Result<Selection, Stop> {
    let (rows, columns) = (batch.candidates.count, batch.for_kernels(batch.spec.filter_columns(), None)?);
    let mask = batch.lane.allocate(rows.div_ceil(32) * 4)?;
    let args = QueryArgs { mask, rows: rows as u32, ..QueryArgs::default() };
    // SAFETY: the columns and the mask have an element for each row.
    unsafe {
        program.run(batch.lane, QueryStep::Filter, &columns, Lane::blocks_for(rows), args)?;
        Selection::download(batch.lane, mask, rows)
    }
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
    let selection = work.programs.filter.as_ref().map(|mask| filter(batch, mask)).transpose()?;
    let count = batch.rows(selection.as_ref());
    if count == 0 {
        return Ok(Vec::new());
    }

    let mut columns = Columns::new(count as u64);
    let packed = pack(batch, &on_gpu, selection.as_ref(), Lane::allocate)?;
    for (at, slice) in slices.iter().enumerate().filter(|_| !on_host.is_empty()) {
        let surviving =
            selection.as_ref().map(|selection| selection.survivors.rows(slice, batch.candidates.of_slice(at)));
        for &column in &on_host {
            let (rows, before) = (surviving.as_ref().unwrap_or(&slice.rows), batch.stats.pages_read);
            columns.append(cpu::decode::columns(
                spec,
                &slice.unit,
                &[column],
                rows,
                false,
                batch.settings,
                batch.stats,
            )?);
            batch.stats.decoded_on_cpu(batch.stats.pages_read - before, reason(column).unwrap_or_default());
        }
    }
    let arrays =
        output::to_host(batch.lane, &packed, on_gpu.iter().map(|&column| spec.columns.field(column).data_type()))?;
    columns.append(on_gpu.into_iter().zip(arrays));
    Ok(columns.batches(projection, &spec.output_schema())?)
}
