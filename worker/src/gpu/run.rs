//! The steps of a task on the GPU.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};

use arrow::array::RecordBatch;
use pagescan_kernels::Lane;
use pagescan_kernels::abi::QueryArgs;
use pagescan_kernels::source::QueryStep;
use pagescan_protocol::device::DeviceBatch;
use pagescan_protocol::work::{Output, ScanSpec};

use super::cache::Visit;
use super::decode::cached::CachedColumns;
use super::decode::candidates::Candidates;
use super::decode::decoder::{Decoder, DeviceColumn, Selection};
use super::decode::output;
use super::decode::output::DeviceArray;
use super::decode::pack::pack;
use super::decode::upload::Uploads;
use super::device::LanePermit;
use super::fill::fill;
use super::plan::layout::{Purpose, element_bytes};
use super::plan::shape::Shape;
use super::query::aggregate;
use super::query::program::{Program, Programs};
use super::results::{Keeper, has_type};
use super::stop::Stop;
use crate::pages::PageSource;
use crate::task::CpuReason;
use crate::task::columns::Columns;
use crate::task::slice::{Slice, halve};
use crate::task::unit::Unit;
use crate::{Error, Stats, cpu};

/// Sizes are estimates, and dictionary codes can expand without bound. A task that does not fit is halved this often.
const MAX_HALVINGS: u32 = 10;

pub struct Work<'a> {
    pub spec: &'a ScanSpec,
    pub programs: &'a Programs,
    /// The columns that the slices' route leaves to the CPU, each with its reason.
    pub on_cpu: &'a [(usize, CpuReason)],
    /// Whether to read all columns before filtering.
    pub one_phase: bool,
    pub cache: Option<&'a Visit>,
    pub consumer: Option<&'a dyn Consumer>,
}

/// Takes a scan's rows on the GPU, in place of the scan's client.
pub trait Consumer: Send + Sync {
    /// If it stops with anything but [`Stop::Failed`], it has taken no row.
    ///
    /// # Safety
    /// The arrays have this many rows. They are the output's columns and, unless `is_filtered`, the filter's.
    unsafe fn consume(
        &self,
        lane: &mut Lane,
        columns: &BTreeMap<usize, DeviceColumn>,
        rows: usize,
        is_filtered: bool,
    ) -> Result<(), Stop>;
}

/// The slices share one route, and agree in which columns their files have and how they store them.
pub fn run(
    permit: &mut LanePermit<'_>,
    work: &Work<'_>,
    slices: &[Slice],
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<Vec<RecordBatch>, Stop> {
    if let Some(consumer) = work.consumer {
        return hand_over(permit, work, consumer, slices, source, stats).map(|()| Vec::new());
    }
    let parts = in_parts(permit, work.spec, work.cache, slices, source, stats, &|decoder| match &work.spec.output {
        Output::Aggregates(aggregation) => {
            let first = work.programs.filter.as_ref().filter(|_| !work.one_phase);
            let selection = first.map(|program| filter(decoder, program)).transpose()?;
            aggregate::run(decoder, work.programs, aggregation, selection.as_ref())
        }
        Output::Rows(projection) => rows(decoder, work, projection),
    });
    Ok(parts?.concat())
}

fn hand_over(
    permit: &mut LanePermit<'_>,
    work: &Work<'_>,
    consumer: &dyn Consumer,
    slices: &[Slice],
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<(), Stop> {
    if let Some((_, reason)) = work.on_cpu.first() {
        return Err(Stop::NeedsCpu(reason.clone()));
    }
    let has_begun = Cell::new(false);
    let outcome = in_parts(permit, work.spec, work.cache, slices, source, stats, &|decoder| {
        let first = work.programs.filter.as_ref().filter(|_| !work.one_phase);
        let selection = first.map(|program| filter(decoder, program)).transpose()?;
        let (rows, mut wanted) = (decoder.rows(selection.as_ref()), work.spec.output_columns());
        if selection.is_none() {
            wanted.append(&mut work.spec.filter_columns());
        }
        if rows > 0 {
            let columns = decoder.for_kernels(wanted, selection.as_ref())?;
            // SAFETY: those columns have just been decoded for those rows.
            unsafe { consumer.consume(decoder.lane, &columns, rows, selection.is_some()) }?;
            has_begun.set(true);
        }
        Ok(())
    });
    match outcome {
        // The CPU would start the task afresh, and the consumer would get its first rows twice.
        Err(stop) if has_begun.get() => Err(Error::unsupported(stop.into_cpu_reason()?).into()),
        outcome => outcome.map(drop),
    }
}

/// Whether the GPU gives each of the scan's rows in the table's own types, with no help from the host.
pub fn can_keep(work: &Work<'_>, unit: &Unit) -> bool {
    let is_whole = |&column: &usize| {
        let wanted = work.spec.columns.field(column).data_type();
        match unit.stored(column) {
            Some(stored) => Shape::of(&unit.file.footer, stored).is_ok_and(|shape| has_type(&shape.data_type, wanted)),
            None => element_bytes(wanted, Purpose::Output).is_some(),
        }
    };
    matches!(&work.spec.output, Output::Rows(columns) if work.on_cpu.is_empty() && columns.iter().all(is_whole))
}

/// As [`run`], for slices that [`can_keep`] holds for.
pub fn run_and_keep(
    permit: &mut LanePermit<'_>,
    work: &Work<'_>,
    keeper: &Keeper,
    slices: &[Slice],
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<Vec<DeviceBatch>, Stop> {
    let (spec, columns) = (work.spec, Vec::from_iter(work.spec.output_columns()));
    let Output::Rows(projection) = &spec.output else { return Err(Error::internal("aggregates are not kept").into()) };
    let order = Vec::from_iter(projection.iter().map(|column| columns.partition_point(|other| other < column)));
    let parts = in_parts(permit, spec, work.cache, slices, source, stats, &|decoder| {
        let selection = select(decoder, work, &columns)?;
        let rows @ 1.. = decoder.rows(selection.as_ref()) else { return Ok(None) };
        let types = columns.iter().map(|&column| spec.columns.field(column).data_type());
        let arrays =
            Vec::from_iter(pack(decoder, &columns, selection.as_ref(), Lane::allocate)?.into_iter().zip(types));
        Ok(Some(keeper.keep(decoder.lane, &arrays, rows)?.project(&order)))
    });
    Ok(parts?.into_iter().flatten().collect())
}

/// Decodes the scan's only column, and leaves it on the device.
pub fn run_to_device(
    permit: &mut LanePermit<'_>,
    spec: &ScanSpec,
    slices: &[Slice],
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<Vec<DeviceArray>, Stop> {
    in_parts(permit, spec, None, slices, source, stats, &|decoder| {
        let packed = pack(decoder, &[0], None, Lane::allocate_result)?.remove(0);
        output::to_device(decoder.lane, packed, spec.columns.field(0).data_type())
    })
}

/// Runs `step` on the slices, in as many consecutive parts as it takes to fit the lane.
pub fn in_parts<T>(
    permit: &mut LanePermit<'_>,
    spec: &ScanSpec,
    cache: Option<&Visit>,
    slices: &[Slice],
    source: PageSource<'_>,
    stats: &mut Stats,
    step: &dyn Fn(&mut Decoder<'_>) -> Result<T, Stop>,
) -> Result<Vec<T>, Stop> {
    let (mut results, mut waiting, mut decoded) = (Vec::new(), vec![(slices.to_vec(), 0)], 0);
    let (mut on_host, mut claimed) = (false, HashSet::new());
    while let Some((slices, halvings)) = waiting.pop() {
        let mut wanted = Vec::new();
        let outcome = Candidates::new(&slices).ok_or(Stop::PoolFull).and_then(|candidates| {
            let (lane, read_permits) = (&mut *permit.lane, permit.read_permits);
            lane.begin()?;
            let (uploads, cached) = (Uploads::new(on_host), CachedColumns::new(cache, &mut claimed));
            let mut decoder =
                Decoder { lane, read_permits, spec, slices: &slices, candidates, uploads, cached, source, stats };
            let outcome = step(&mut decoder);
            wanted = std::mem::take(&mut decoder.cached.wanted);
            match outcome {
                Ok(result) => {
                    decoder.cached.count(decoder.stats);
                    Ok((result, decoder.uploads.data_pages()))
                }
                Err(Stop::Refused(tag, fault)) => Err(decoder.uploads.locate_fault(&slices, tag, fault).into()),
                Err(stop) => Err(stop),
            }
        });
        match outcome {
            Ok((result, pages)) => {
                results.push(result);
                decoded += pages;
            }
            Err(Stop::FillCache) => {
                fill(permit, spec, &slices, wanted, source, stats);
                waiting.push((slices, halvings));
            }
            Err(Stop::NeedsHost) if !on_host => {
                on_host = true;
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

fn filter(decoder: &mut Decoder<'_>, program: &Program) -> Result<Selection, Stop> {
    let (rows, columns) = (decoder.candidates.count, decoder.for_kernels(decoder.spec.filter_columns(), None)?);
    let mask = decoder.lane.allocate(rows.div_ceil(32) * 4)?;
    let args = QueryArgs { mask, rows: rows as u32, ..QueryArgs::default() };
    // SAFETY: the columns and the mask have an element for each row.
    unsafe {
        program.run(decoder.lane, QueryStep::Filter, &columns, Lane::blocks_for(rows), args)?;
        Selection::download(decoder.lane, mask, rows)
    }
}

/// In two phases the filter's pages come first, and of the `output` columns only pages with a surviving row.
fn select(decoder: &mut Decoder<'_>, work: &Work<'_>, output: &[usize]) -> Result<Option<Selection>, Stop> {
    if work.one_phase {
        let mut all = work.spec.filter_columns();
        all.extend(output);
        decoder.load(&Vec::from_iter(all), None)?;
    }
    work.programs.filter.as_ref().map(|mask| filter(decoder, mask)).transpose()
}

fn rows(decoder: &mut Decoder<'_>, work: &Work<'_>, projection: &[usize]) -> Result<Vec<RecordBatch>, Stop> {
    let (spec, slices) = (decoder.spec, decoder.slices);
    let reason = |column: usize| work.on_cpu.iter().find(|(other, _)| *other == column).map(|(_, reason)| reason);
    let (on_gpu, on_host): (Vec<usize>, Vec<usize>) = spec
        .output_columns()
        .iter()
        .partition(|&&column| slices[0].unit.stored(column).is_some() && reason(column).is_none());
    let selection = select(decoder, work, &on_gpu)?;
    let count = decoder.rows(selection.as_ref());
    if count == 0 {
        return Ok(Vec::new());
    }

    let mut columns = Columns::new(count as u64);
    let packed = pack(decoder, &on_gpu, selection.as_ref(), Lane::allocate)?;
    for (at, slice) in slices.iter().enumerate().filter(|_| !on_host.is_empty()) {
        let surviving =
            selection.as_ref().map(|selection| selection.survivors.rows(slice, decoder.candidates.of_slice(at)));
        for &column in &on_host {
            let (rows, before) = (surviving.as_ref().unwrap_or(&slice.rows), decoder.stats.pages_read);
            columns.append(cpu::decode::columns(
                spec,
                &slice.unit,
                &[column],
                rows,
                false,
                decoder.source,
                decoder.stats,
            )?);
            // A column without a reason is a constant, which has no pages.
            if let Some(reason) = reason(column) {
                reason.count_decoded(decoder.stats.pages_read - before, decoder.stats);
            }
        }
    }
    let arrays =
        output::to_host(decoder.lane, &packed, on_gpu.iter().map(|&column| spec.columns.field(column).data_type()))?;
    columns.append(on_gpu.into_iter().zip(arrays));
    Ok(columns.batches(projection, &spec.output_schema())?)
}
