//! Decodes the segments that a task has claimed, and packs them into the cache.
//!
//! It reads a little that the task does not need, so nothing that goes wrong here fails the task. That then reads its
//! pages as if there were no cache, and meets any fault that concerns it.

use std::collections::{BTreeMap, HashSet, VecDeque};

use pagescan_kernels::Decoded;
use pagescan_kernels::abi::{Layout, Ptr};
use pagescan_protocol::work::ScanSpec;

use super::cache::Claim;
use super::decode::cached::{CachedColumns, Wanted, segments_of, whole_segments};
use super::decode::candidates::Candidates;
use super::decode::decoder::Decoder;
use super::decode::upload::Uploads;
use super::device::LanePermit;
use super::stop::Stop;
use crate::Stats;
use crate::pages::PageSource;
use crate::runtime::timeline;
use crate::task::slice::Slice;

/// Slices that want the same columns. Each has a [`Wanted`] for each column, in the same order.
type Batch = Vec<Vec<Wanted>>;

pub fn fill(
    permit: &mut LanePermit<'_>,
    spec: &ScanSpec,
    slices: &[Slice],
    wanted: Vec<Wanted>,
    source: PageSource<'_>,
    stats: &mut Stats,
) {
    let _span = timeline::span("fill the cache");
    let mut waiting = VecDeque::from(batches(wanted, permit.lane.device_bytes()));
    while let Some(mut batch) = waiting.pop_front() {
        let whole =
            |own: &Vec<Wanted>| Slice { rows: whole_segments(&slices[own[0].slice]), ..slices[own[0].slice].clone() };
        let slices = Vec::from_iter(batch.iter().map(whole));
        let mut attempt = |on_host: bool| {
            let candidates = Candidates::new(&slices).ok_or(Stop::PoolFull)?;
            let (lane, read_permits, uploads) = (&mut *permit.lane, permit.read_permits, Uploads::new(on_host));
            lane.begin()?;
            let mut none = HashSet::new();
            let cached = CachedColumns::new(None, &mut none);
            pack(
                &mut Decoder { lane, read_permits, spec, slices: &slices, candidates, uploads, cached, source, stats },
                &mut batch,
            )
        };
        let outcome = match attempt(false) {
            Err(Stop::NeedsHost) => attempt(true),
            outcome => outcome,
        };
        let Err(stop) = outcome else { continue };
        tracing::debug!("not cached: {stop:?}");
        let all = Vec::from_iter(batch.into_iter().flatten());
        match all.len() {
            // One of them is at fault, or they are too much together.
            2.. => waiting.extend(all.into_iter().map(|alone| vec![vec![alone]])),
            _ => all.into_iter().flat_map(|alone| alone.claims).for_each(Claim::fail),
        }
    }
}

/// As few as fit the lane.
fn batches(wanted: Vec<Wanted>, lane_bytes: usize) -> Vec<Batch> {
    let size = |columns: &[Wanted]| columns.iter().map(|own| own.lane_bytes).sum::<usize>();
    // The sizes are estimates.
    let room = lane_bytes / 4 * 3;
    let mut by_slice: Vec<Vec<Wanted>> = Vec::new();
    for own in wanted {
        match by_slice.last_mut() {
            Some(last) if last[0].slice == own.slice && size(last) + own.lane_bytes <= room => last.push(own),
            _ => by_slice.push(vec![own]),
        }
    }
    let mut by_columns = BTreeMap::<Vec<usize>, Vec<(usize, Batch)>>::new();
    for columns in by_slice {
        let alike = by_columns.entry(columns.iter().map(|own| own.column).collect()).or_default();
        match alike.last_mut() {
            Some((bytes, batch)) if *bytes + size(&columns) <= room => {
                *bytes += size(&columns);
                batch.push(columns);
            }
            _ => alike.push((size(&columns), vec![columns])),
        }
    }
    by_columns.into_values().flatten().map(|(_, batch)| batch).collect()
}

/// Takes the batch's claims if it succeeds.
fn pack(decoder: &mut Decoder<'_>, batch: &mut Batch) -> Result<(), Stop> {
    let columns: Vec<(usize, Layout)> = batch[0].iter().map(|own| (own.column, own.claims[0].key.layout)).collect();
    let (arrays, mut decoded) = (decoder.in_layouts(&columns)?, Vec::new());
    for (at, (slice, wanted)) in decoder.slices.iter().zip(&*batch).enumerate() {
        for (array, claim) in
            arrays.iter().zip(wanted).flat_map(|(array, own)| own.claims.iter().map(move |claim| (array, claim)))
        {
            let rows = segments_of(slice).map(|segments| segments.rows_of(claim.key.segment));
            let span = rows.and_then(|rows| decoder.candidates.spans(at, rows).next()).ok_or(Stop::PoolFull)?;
            let (first, value_bytes) = (span.target as usize, claim.key.layout.target_bytes);
            decoded.push(Decoded {
                values: array.values.plus(first * value_bytes as usize),
                valid: if array.valid == Ptr::NULL { Ptr::NULL } else { array.valid.plus(first) },
                rows: span.end - span.start,
                value_bytes,
                is_text: claim.key.is_text(),
            });
        }
    }
    // SAFETY: each segment lies within an array that has just been decoded.
    let measured = unsafe { decoder.lane.measure_tiles(&decoded) }?;
    decoder.stats.pages_decoded_gpu += decoder.uploads.data_pages();
    // Other queries may have listed this version, and take what is cached for it without a look at the file.
    decoder.slices.iter().try_for_each(|slice| decoder.source.check_unchanged(&slice.unit.file))?;

    let (mut placed, mut claims) = (Vec::new(), Vec::new());
    for (mut claim, measured) in batch.drain(..).flatten().flat_map(|own| own.claims).zip(measured) {
        let Some(bytes) = measured.bytes() else {
            claim.fail();
            continue;
        };
        if let Some(memory) = claim.place(decoder.lane.device(), bytes) {
            placed.push((measured, memory));
            claims.push(claim);
        }
    }
    // SAFETY: the segments were measured together, and each claim holds a block of the size that was found.
    let planes = unsafe { decoder.lane.write_tiles(&placed) }?;
    for ((claim, planes), (measured, _)) in claims.into_iter().zip(planes).zip(placed) {
        claim.fulfil(planes, measured.is_small());
    }
    Ok(())
}
