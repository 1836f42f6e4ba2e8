//! Sorts pages by the kernel that decodes them, shares large ones among blocks, and launches them.

use std::collections::BTreeMap;
use std::ops::Range;

use pagescan_format::limits;
use pagescan_format::page::header::Encoding;
use pagescan_kernels::abi::{Conversion, Fault, Layout, PageTask, Ptr, Span, TILE};
use pagescan_kernels::{Lane, PageEncoding};
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use super::upload::DevicePage;
use crate::gpu::stop::Stop;
use crate::pages::decompress::has_room_for_entries;
use crate::task::CpuReason;

/// A block's share of a page is at least this many rows. It must first pass over the shares before its own.
const PART_ROWS: u32 = 32 * TILE;
const MAX_PARTS: u32 = 32;

/// The shares of some rows or levels of one page.
pub fn parts(whole: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    let length = whole.len() as u32;
    let step = length.div_ceil((length / PART_ROWS).clamp(1, MAX_PARTS)).next_multiple_of(TILE).max(TILE);
    whole.clone().step_by(step as usize).map(move |start| start..whole.end.min(start + step))
}

/// Spans that go to the device in one piece. Until then, a task's `spans` is an offset into them.
#[derive(Default)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn give(&mut self, task: PageTask, spans: impl IntoIterator<Item = Span>) -> PageTask {
        let first = self.0.len();
        self.0.extend(spans);
        PageTask { spans: Ptr::NULL.plus(first * size_of::<Span>()), span_count: (self.0.len() - first) as u32, ..task }
    }

    pub fn upload<'a>(self, lane: &mut Lane, tasks: impl Iterator<Item = &'a mut PageTask>) -> Result<(), Stop> {
        let start = lane.upload(&self.0)?;
        tasks.for_each(|task| task.spans = start.plus(task.spans.0 as usize));
        Ok(())
    }
}

struct Planned {
    kernel: PageEncoding,
    is_data: bool,
    task: PageTask,
    spans: Vec<Span>,
}

impl Planned {
    /// A prefix may repeat bytes from any earlier value, so one block spells out the whole page.
    fn shares(&self) -> Vec<Range<u32>> {
        let whole = self.spans[0].start..self.spans[self.spans.len() - 1].end;
        match self.kernel {
            PageEncoding::DeltaPrefix => vec![whole],
            _ => parts(whole).collect(),
        }
    }
}

#[derive(Default)]
pub struct Launches(Vec<Planned>);

impl Launches {
    /// `task` lacks only its spans, of which there are some, and its scratch.
    pub fn add_page(
        &mut self,
        encoding: Encoding,
        leaf: &ColumnDescriptor,
        task: PageTask,
        spans: Vec<Span>,
    ) -> Result<(), Stop> {
        self.0.push(Planned { kernel: kernel(encoding, leaf)?, is_data: true, task, spans });
        Ok(())
    }

    /// Returns where the decoded dictionary will be.
    pub fn add_dictionary(
        &mut self,
        lane: &mut Lane,
        page: &DevicePage,
        leaf: &ColumnDescriptor,
        layout: Layout,
    ) -> Result<Ptr, Stop> {
        let entries = page.task.level_count;
        if page.encoding != Encoding::PLAIN {
            return Err(Stop::NeedsCpu(CpuReason::DictionaryEncoding(page.encoding)));
        }
        if !has_room_for_entries(entries, page.task.data_bytes as usize, leaf) {
            return Err(Stop::Refused(page.task.tag, Fault::ShortValues));
        }
        let values = lane.allocate(entries as usize * layout.target_bytes as usize)?;
        if entries > 0 {
            let (task, spans) =
                (PageTask { values, layout, ..page.task }, vec![Span { start: 0, end: entries, target: 0 }]);
            self.0.push(Planned { kernel: kernel(Encoding::PLAIN, leaf)?, is_data: false, task, spans });
        }
        Ok(values)
    }

    /// # Safety
    /// Each page's spans lie within its levels, and its arrays have an element for every row that they and its
    /// mask send there.
    pub unsafe fn run(mut self, lane: &mut Lane) -> Result<(), Stop> {
        self.give_scratch(lane)?;
        let (mut spans, mut stages) = (Spans::default(), BTreeMap::<_, Vec<PageTask>>::new());
        for page in &self.0 {
            for share in page.shares() {
                let later = &page.spans[page.spans.partition_point(|span| span.end <= share.start)..];
                let own = later.iter().take_while(|span| span.start < share.end).map(|span| {
                    let start = span.start.max(share.start);
                    Span { start, end: span.end.min(share.end), target: span.target + (start - span.start) }
                });
                let task = spans.give(page.task, own);
                stages.entry((page.is_data, page.kernel)).or_default().extend((task.span_count > 0).then_some(task));
            }
        }
        spans.upload(lane, stages.values_mut().flatten())?;
        for ((_, kernel), tasks) in stages {
            // SAFETY: the caller's promise. Each kernel has its scratch, and dictionaries come first.
            unsafe { lane.decode(kernel, &tasks) }?;
        }
        Ok(())
    }

    fn give_scratch(&mut self, lane: &mut Lane) -> Result<(), Stop> {
        let (mut large, mut prefixed) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for page in &mut self.0 {
            let is_number =
                [Conversion::Signed as u32, Conversion::Unsigned as u32].contains(&page.task.layout.conversion);
            match page.kernel {
                PageEncoding::DeltaPrefix => prefixed.push(&mut page.task),
                PageEncoding::Split if !is_number => {
                    page.task.scratch = lane.allocate(page.task.data_bytes as usize)?
                }
                kernel if page.spans[page.spans.len() - 1].end >= 2 * PART_ROWS => {
                    large.entry(kernel).or_default().push(&mut page.task)
                }
                _ => {}
            }
        }
        let copies = |tasks: &[&mut PageTask]| Vec::from_iter(tasks.iter().map(|task| **task));
        for (kernel, tasks) in large {
            let mut surveyed = copies(&tasks);
            // SAFETY: the loader has placed each page's data and levels.
            unsafe { lane.survey(kernel, &mut surveyed) }?;
            tasks.into_iter().zip(surveyed).for_each(|(task, surveyed)| *task = surveyed);
        }
        // SAFETY: as above.
        let prefixes = unsafe { lane.size_prefixes(&copies(&prefixed)) }?;
        for (task, prefixes) in prefixed.into_iter().zip(prefixes) {
            let bytes = prefixes + u64::from(task.data_bytes);
            if bytes > limits::PAGE_BYTES {
                return Err(Stop::NeedsCpu(CpuReason::PrefixedPageTooLarge));
            }
            (task.scratch, task.scratch_bytes) = (lane.allocate(bytes as usize)?, bytes as u32);
        }
        Ok(())
    }
}

/// The CPU's decoder names the fault of any other pair.
fn kernel(encoding: Encoding, leaf: &ColumnDescriptor) -> Result<PageEncoding, Stop> {
    use Physical::*;
    Ok(match (encoding, leaf.physical_type()) {
        (Encoding::PLAIN, BYTE_ARRAY) => PageEncoding::PlainByteArray,
        (Encoding::PLAIN, _) => PageEncoding::Plain,
        (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, _) => PageEncoding::Dictionary,
        (Encoding::RLE, BOOLEAN) => PageEncoding::RleBoolean,
        (Encoding::DELTA_BINARY_PACKED, INT32 | INT64) => PageEncoding::DeltaBinary,
        (Encoding::DELTA_LENGTH_BYTE_ARRAY, BYTE_ARRAY) => PageEncoding::DeltaLength,
        (Encoding::DELTA_BYTE_ARRAY, BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY) => PageEncoding::DeltaPrefix,
        (Encoding::BYTE_STREAM_SPLIT, INT32 | INT64 | FLOAT | DOUBLE | FIXED_LEN_BYTE_ARRAY) => PageEncoding::Split,
        (other, physical) => return Err(Stop::NeedsCpu(CpuReason::Encoding(physical, other))),
    })
}
