//! One task on one lane: turns columns of its slices into device arrays.

use std::collections::{BTreeMap, BTreeSet};

use pagescan_kernels::abi::{Conversion, Fault, FillArgs, Layout, PageTask, Ptr, Span, View};
use pagescan_kernels::{Lane, PageEncoding};
use pagescan_shared::ids::PageId;
use pagescan_shared::page_header::Encoding;
use pagescan_shared::value::Value;
use pagescan_shared::work::ScanSpec;
use tokio::sync::Semaphore;

use super::Stop;
use super::candidates::{Candidates, Survivors};
use super::layout::{Purpose, element_bytes, layout};
use super::resident::{Resident, ResidentPage};
use crate::slice::Slice;
use crate::unit::{Chunk, Source};
use crate::{Settings, Stats};

/// A decoded column, in a layout of [`Purpose`].
#[derive(Debug, Clone, Copy)]
pub struct DeviceColumn {
    pub values: Ptr,
    /// A byte for each row, or null if no row can be null.
    pub valid: Ptr,
}

/// The filter's verdicts, on the host and on the device.
pub struct Selection {
    pub survivors: Survivors,
    pub mask: Ptr,
    pub ranks: Ptr,
}

impl Selection {
    /// Waits for the kernel that writes the mask.
    ///
    /// # Safety
    /// The mask has a word for every 32 rows.
    pub unsafe fn download(lane: &mut Lane, mask: Ptr, rows: usize) -> Result<Self, Stop> {
        // SAFETY: the caller's promise.
        let words = unsafe { lane.download(&[(mask, rows.div_ceil(32) * 4)]) }?.remove(0);
        let survivors = Survivors::new(words.typed().to_vec());
        let ranks = if survivors.count() > 0 { lane.upload(&survivors.ranks)? } else { Ptr::NULL };
        Ok(Self { survivors, mask, ranks })
    }

    pub fn upload(lane: &mut Lane, survivors: Survivors) -> Result<Self, Stop> {
        Ok(Self { mask: lane.upload(&survivors.words)?, ranks: lane.upload(&survivors.ranks)?, survivors })
    }
}

pub struct Batch<'a> {
    pub lane: &'a mut Lane,
    pub readers: &'a Semaphore,
    pub spec: &'a ScanSpec,
    pub slices: &'a [Slice],
    pub candidates: Candidates<'a>,
    pub resident: Resident,
    pub settings: &'a Settings,
    pub stats: &'a mut Stats,
}

/// Pages to decode, by kernel. Each task's `spans` is an offset into `spans` until they are uploaded.
#[derive(Default)]
struct Launches {
    dictionaries: BTreeMap<PageEncoding, Vec<PageTask>>,
    pages: BTreeMap<PageEncoding, Vec<PageTask>>,
    spans: Vec<Span>,
}

impl Launches {
    fn with_spans(&mut self, task: PageTask, spans: impl IntoIterator<Item = Span>) -> PageTask {
        let first = self.spans.len();
        self.spans.extend(spans);
        PageTask {
            spans: Ptr::NULL.plus(first * size_of::<Span>()),
            span_count: (self.spans.len() - first) as u32,
            ..task
        }
    }
}

impl Batch<'_> {
    pub fn rows(&self, selection: Option<&Selection>) -> usize {
        selection.map_or(self.candidates.count, |selection| selection.survivors.count())
    }

    fn is_wanted(&self, slice: usize, chunk: &Chunk, page: PageId, selection: Option<&Selection>) -> bool {
        let mut spans = self.candidates.spans(slice, chunk.map.rows_of(page));
        spans.any(|span| selection.is_none_or(|selection| selection.survivors.any_in(span)))
    }

    /// Reads those of the columns' pages that hold a selected row and are not on the device yet.
    pub fn load(&mut self, columns: &[usize], selection: Option<&Selection>) -> Result<(), Stop> {
        let wanted_of = |(at, slice): (usize, &Slice)| {
            let pages_of = |&column: &usize| {
                let chunk = &slice.unit.stored(column)?.chunks[0];
                let mut pages = chunk.map.pages_holding(&slice.rows);
                pages.retain(|&page| self.is_wanted(at, chunk, page, selection));
                (!pages.is_empty()).then_some((column, pages))
            };
            columns
                .iter()
                .filter(|&&column| !self.resident.chunks.contains_key(&(at, column)))
                .filter_map(pages_of)
                .collect()
        };
        let wanted = self.slices.iter().enumerate().map(wanted_of).collect();
        self.resident.load(self.lane, self.readers, self.slices, wanted, self.settings, self.stats)
    }

    /// Loads and decodes the selected rows of these columns, for a generated kernel.
    pub fn for_kernels(
        &mut self,
        columns: BTreeSet<usize>,
        selection: Option<&Selection>,
    ) -> Result<BTreeMap<usize, DeviceColumn>, Stop> {
        self.load(&Vec::from_iter(columns.iter().copied()), selection)?;
        let mut arrays = BTreeMap::new();
        for column in columns {
            arrays.insert(column, self.new_column(column, Purpose::Compute, self.rows(selection), Lane::allocate)?);
        }
        self.decode(&arrays, Purpose::Compute, selection)?;
        Ok(arrays)
    }

    /// An array for a column, in memory from `allocate`.
    pub fn new_column(
        &mut self,
        column: usize,
        purpose: Purpose,
        rows: usize,
        allocate: fn(&mut Lane, usize) -> pagescan_kernels::Result<Ptr>,
    ) -> Result<DeviceColumn, Stop> {
        let nullable = |slice: &Slice| match &slice.unit.sources[column] {
            Source::Stored(stored) => slice.unit.file.footer.leaf(stored.chunks[0].id.leaf).max_def_level() > 0,
            Source::Constant(value) => value.is_none(),
        };
        let bytes = rows * self.element_bytes(column, purpose)? as usize;
        let valid = if self.slices.iter().any(nullable) { self.lane.allocate(rows)? } else { Ptr::NULL };
        Ok(DeviceColumn { values: allocate(self.lane, bytes)?, valid })
    }

    fn element_bytes(&self, column: usize, purpose: Purpose) -> Result<u32, Stop> {
        let data_type = self.spec.columns.field(column).data_type();
        element_bytes(data_type, purpose).ok_or_else(|| Stop::NeedsCpu(format!("type {data_type}")))
    }

    /// Decodes the selected rows of loaded columns into arrays from [`Self::new_column`].
    pub fn decode(
        &mut self,
        columns: &BTreeMap<usize, DeviceColumn>,
        purpose: Purpose,
        selection: Option<&Selection>,
    ) -> Result<(), Stop> {
        let mut launches = Launches::default();
        for (&column, &array) in columns {
            for at in 0..self.slices.len() {
                match &self.slices[at].unit.sources[column] {
                    Source::Constant(value) => self.fill(at, column, value.as_ref(), array, purpose, selection)?,
                    Source::Stored(_) => self.plan_chunk(at, column, array, purpose, selection, &mut launches)?,
                }
            }
        }
        let spans = self.lane.upload(&launches.spans)?;
        let everything = (Ptr::NULL, Ptr::NULL);
        let selected = selection.map_or(everything, |selection| (selection.mask, selection.ranks));
        for (stage, selection) in [(launches.dictionaries, everything), (launches.pages, selected)] {
            for (encoding, mut tasks) in stage {
                tasks.iter_mut().for_each(|task| task.spans = spans.plus(task.spans.0 as usize));
                // SAFETY: the loader checked each page's rows against the map that the spans come from, the
                // spans lead to candidate rows, and the arrays have an element for each selected one.
                unsafe { self.lane.decode(encoding, &tasks, selection) }?;
            }
        }
        Ok(())
    }

    fn plan_chunk(
        &mut self,
        at: usize,
        column: usize,
        array: DeviceColumn,
        purpose: Purpose,
        selection: Option<&Selection>,
        launches: &mut Launches,
    ) -> Result<(), Stop> {
        let unit = &self.slices[at].unit;
        let (Some(stored), Some(resident)) = (unit.stored(column), self.resident.chunks.get(&(at, column))) else {
            return Ok(());
        };
        let chunk = &stored.chunks[0];
        let table_type = self.spec.columns.field(column).data_type();
        let layout = layout(unit.file.footer.leaf(chunk.id.leaf), stored.field.data_type(), table_type, purpose);
        let layout = layout.map_err(Stop::NeedsCpu)?;

        let mut dictionary = None;
        for page in &resident.pages {
            let Some(id) = page.id.filter(|&id| self.is_wanted(at, chunk, id, selection)) else { continue };
            let mut task = PageTask { values: array.values, valid: array.valid, layout, ..page.task };
            let encoding = match (page.header.encoding, &resident.dictionary) {
                (Encoding::PLAIN, _) => plain_kernel(layout),
                (Encoding::RLE, _) if layout.conversion == Conversion::Bool as u32 => PageEncoding::RleBoolean,
                (encoding, Some(entries)) if encoding.uses_dictionary() => {
                    task.dictionary = match dictionary {
                        Some(decoded) => decoded,
                        None => *dictionary.insert(plan_dictionary(self.lane, entries, layout, launches)?),
                    };
                    task.dictionary_entries = entries.header.values;
                    PageEncoding::Dictionary
                }
                (other, _) => return Err(Stop::NeedsCpu(format!("encoding {other}"))),
            };
            let task = launches.with_spans(task, self.candidates.spans(at, chunk.map.rows_of(id)));
            launches.pages.entry(encoding).or_default().push(task);
        }
        Ok(())
    }

    fn fill(
        &mut self,
        at: usize,
        column: usize,
        value: Option<&Value>,
        array: DeviceColumn,
        purpose: Purpose,
        selection: Option<&Selection>,
    ) -> Result<(), Stop> {
        let value_bytes = self.element_bytes(column, purpose)?;
        let value = match value {
            None => Ptr::NULL,
            Some(Value::Bytes(bytes)) => {
                let view = View { data: self.lane.upload(bytes)?, length: bytes.len() as u64 };
                self.lane.upload(&[view])?
            }
            Some(value) => self.lane.upload(&value.to_le_bytes(value_bytes as usize))?,
        };
        let rows = self.candidates.of_slice(at);
        let rows = selection.map_or(rows.clone(), |selection| {
            selection.survivors.before(rows.start)..selection.survivors.before(rows.end)
        });
        let values = array.values.plus(rows.start as usize * value_bytes as usize);
        let valid = if array.valid == Ptr::NULL { Ptr::NULL } else { array.valid.plus(rows.start as usize) };
        // SAFETY: the array has an element for every selected row.
        Ok(unsafe { self.lane.fill(FillArgs { value, values, valid, value_bytes, rows: rows.len() as u32 }) }?)
    }
}

fn plain_kernel(layout: Layout) -> PageEncoding {
    match layout.source_bytes {
        0 if layout.conversion != Conversion::Bool as u32 => PageEncoding::PlainByteArray,
        _ => PageEncoding::Plain,
    }
}

/// Returns where the decoded dictionary will be.
fn plan_dictionary(lane: &mut Lane, page: &ResidentPage, layout: Layout, launches: &mut Launches) -> Result<Ptr, Stop> {
    let entries = page.header.values;
    if page.header.encoding != Encoding::PLAIN {
        return Err(Stop::NeedsCpu(format!("dictionary in {}", page.header.encoding)));
    }
    if u64::from(entries) > u64::from(page.task.data_bytes) * 8 {
        return Err(Stop::Refused(page.task.tag, Fault::ShortValues));
    }
    let values = lane.allocate(entries as usize * layout.target_bytes as usize)?;
    if entries > 0 {
        let task =
            launches.with_spans(PageTask { values, layout, ..page.task }, [Span { start: 0, end: entries, target: 0 }]);
        launches.dictionaries.entry(plain_kernel(layout)).or_default().push(task);
    }
    Ok(values)
}
