//! Finds pages' bounds and counts on the GPU, so that their values need not come back.

use pagescan_format::ids::PageId;
use pagescan_format::page::chunk::PageSummary;
use pagescan_format::sidecar::bounds::KEPT_BYTES;
use pagescan_format::types::Class;
use pagescan_format::value::Value;
use pagescan_kernels::Extremes;
use pagescan_kernels::abi::{Order, Span, SummaryArgs};
use pagescan_protocol::work::ScanSpec;

use super::device::LanePermit;
use super::plan::layout::{Purpose, element_bytes};
use super::run::in_parts;
use super::stop::Stop;
use crate::Stats;
use crate::pages::PageSource;
use crate::task::CpuReason;
use crate::task::slice::Slice;

/// Blocks share a longer page.
const BLOCK_ROWS: u32 = 32 << 10;

/// For the scan's only column, which is flat. A page may come several times, each for some of its rows.
pub fn summarize(
    permit: &mut LanePermit<'_>,
    spec: &ScanSpec,
    slice: &Slice,
    source: PageSource<'_>,
    stats: &mut Stats,
) -> Result<Vec<(PageId, PageSummary)>, Stop> {
    let data_type = spec.columns.field(0).data_type();
    let known = Class::of(data_type).zip(element_bytes(data_type, Purpose::Compute));
    let (class, value_bytes) = known.ok_or_else(|| Stop::NeedsCpu(CpuReason::Type(data_type.clone())))?;
    let order = match class {
        Class::Int { signed: true, .. } => Order::Signed,
        Class::Int { .. } | Class::Bool => Order::Unsigned,
        Class::Float { .. } => Order::Float,
        Class::Bytes => Order::Bytes,
    };
    let parts = in_parts(permit, spec, None, std::slice::from_ref(slice), source, stats, &|decoder| {
        let column = decoder.for_kernels([0].into(), None)?[&0];
        let (mut pages, mut spans) = (Vec::new(), Vec::new());
        for chunk in decoder.slices[0].unit.chunks() {
            for page in chunk.map.pages_holding(&decoder.slices[0].rows) {
                for span in decoder.candidates.spans(0, chunk.map.rows_of(page)) {
                    let end = span.target + (span.end - span.start);
                    for start in (span.target..end).step_by(BLOCK_ROWS as usize) {
                        pages.push(page);
                        spans.push(Span { start, end: end.min(start + BLOCK_ROWS), target: 0 });
                    }
                }
            }
        }
        let args = SummaryArgs {
            values: column.values,
            valid: column.valid,
            order: order as u32,
            value_bytes,
            kept_bytes: KEPT_BYTES as u32,
            ..SummaryArgs::default()
        };
        // SAFETY: the spans are of candidates, and the column has an element of that size for each.
        let found = unsafe { decoder.lane.summarize(args, &spans) }?;
        Ok(Vec::from_iter(pages.into_iter().zip(found.into_iter().map(|found| typed(found, class)))))
    });
    Ok(parts?.concat())
}

fn typed(found: Extremes, class: Class) -> PageSummary {
    let value = |bytes: Vec<u8>| match class {
        Class::Bool => Value::Bool(bytes[0] != 0),
        Class::Int { signed, .. } => {
            let mut wide = [if signed && bytes[bytes.len() - 1] >= 0x80 { 0xff } else { 0 }; 16];
            wide[..bytes.len()].copy_from_slice(&bytes);
            Value::Int(i128::from_le_bytes(wide))
        }
        Class::Float { bytes: 4 } => Value::Float(bytemuck::pod_read_unaligned::<f32>(&bytes).into()),
        Class::Float { .. } => Value::Float(bytemuck::pod_read_unaligned(&bytes)),
        Class::Bytes => Value::Bytes(bytes.into()),
    };
    let (min, max) = found.bounds.map(|[least, greatest]| (value(least), value(greatest))).unzip();
    PageSummary { min, max, nulls: found.nulls.into(), nans: found.nans.into() }
}
