//! Launchers for work on decoded arrays: filling, packing, gathering strings, finding bounds, and inspecting.

use crate::Result;
use crate::abi::{FillArgs, Finding, Inquiry, InspectArgs, PackArgs, Ptr, Span, SpanSummary, StringArgs, SummaryArgs};
use crate::runtime::lane::Lane;

/// What some rows of a column hold.
#[derive(Debug)]
pub struct Extremes {
    /// The least and the greatest value that is neither null nor NaN, as elements or as the first bytes of strings.
    pub bounds: Option<[Vec<u8>; 2]>,
    pub nulls: u32,
    pub nans: u32,
}

impl Lane {
    /// # Safety
    /// The arrays have `rows` elements.
    pub unsafe fn fill(&mut self, args: FillArgs) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("fill_constant", Self::blocks_for(args.rows as usize), args) }
    }

    /// Memory like [`Self::allocate`]'s, of this many words that are all zero.
    pub fn zeroed(&mut self, words: u32) -> Result<Ptr> {
        let rows = words.div_ceil(4);
        let values = self.allocate(rows as usize * 16)?;
        // SAFETY: the array has just been given its size.
        unsafe { self.fill(FillArgs { values, value_bytes: 16, rows, ..FillArgs::default() }) }?;
        Ok(values)
    }

    /// # Safety
    /// `bytes` has `rows` elements, and `bits` a word for every 32 of them.
    pub unsafe fn pack_bits(&mut self, bytes: Ptr, bits: Ptr, rows: usize) -> Result<()> {
        let args = PackArgs { bytes, bits, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("pack_bits", Self::blocks_for(rows), args) }
    }

    /// Returns an array with the total length of each block of rows, as `u64`.
    ///
    /// # Safety
    /// `views` has `rows` elements.
    pub unsafe fn size_strings(&mut self, views: Ptr, rows: usize) -> Result<Ptr> {
        let blocks = self.allocate(Self::blocks_for(rows) * size_of::<u64>())?;
        let args = StringArgs { views, blocks, status: self.status, rows: rows as u64, ..StringArgs::default() };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("size_strings", Self::blocks_for(rows), args) }?;
        Ok(blocks)
    }

    /// # Safety
    /// `starts` is the running total of the sizes downloaded from [`Self::size_strings`] for these views.
    /// `offsets` has `rows + 1` words, and `bytes` room for the whole total, which is under 2^31.
    pub unsafe fn gather_strings(
        &mut self,
        views: Ptr,
        rows: usize,
        starts: &[u64],
        offsets: Ptr,
        bytes: Ptr,
    ) -> Result<()> {
        let blocks = self.upload(if rows == 0 { &[0] } else { starts })?;
        let args = StringArgs { views, blocks, offsets, bytes, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise. Even no rows have an offset.
        unsafe { self.launch_fixed("gather_strings", Self::blocks_for(rows).max(1), args) }
    }

    /// Waits for all queued work, and for the answers.
    ///
    /// # Safety
    /// Each inquiry is about an array of its rows, whose buffers start on a word.
    pub unsafe fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<Finding>> {
        let most_rows = inquiries.iter().map(|inquiry| inquiry.rows as usize).max().unwrap_or(0);
        // A few rows can have much text.
        let blocks = Self::blocks_for(most_rows / 16).clamp(4, 256);
        let args = InspectArgs {
            inquiries: self.upload(inquiries)?,
            findings: self.upload(&vec![Finding::default(); inquiries.len()])?,
            status: self.status,
            blocks_per_inquiry: blocks as u32,
            unused: 0,
        };
        // SAFETY: the caller's promise, and each has room for its answer.
        unsafe {
            self.launch_fixed("inspect_arrays", blocks * inquiries.len(), args)?;
            Ok(self.download(&[(args.findings, inquiries.len() * size_of::<Finding>())])?[0].typed().to_vec())
        }
    }

    /// Waits for what each span of rows holds. `args` describes the column, and `kept_bytes` is at least 16.
    ///
    /// # Safety
    /// The column has an element of `value_bytes` for every row of the spans, and that size suits its `order`.
    pub unsafe fn summarize(&mut self, args: SummaryArgs, spans: &[Span]) -> Result<Vec<Extremes>> {
        let kept = args.kept_bytes as usize;
        let sizes = [size_of::<SpanSummary>(), 2 * kept].map(|bytes| bytes * spans.len());
        let (summaries, bounds) = (self.allocate(sizes[0])?, self.allocate(sizes[1])?);
        let args = SummaryArgs { spans: self.upload(spans)?, summaries, bounds, status: self.status, ..args };
        // SAFETY: the caller's promise, with a block and room for an answer for each span.
        let fetched = unsafe {
            self.launch_fixed("summarize", spans.len(), args)?;
            self.download(&[(summaries, sizes[0]), (bounds, sizes[1])])?
        };
        let answers = fetched[0].typed::<SpanSummary>().iter().zip(fetched[1].typed::<u8>().chunks(2 * kept));
        let extremes = |((summary, bounds), span): ((&SpanSummary, &[u8]), &Span)| {
            let SpanSummary { nulls, nans, least_bytes, greatest_bytes } = *summary;
            let both = [&bounds[..least_bytes as usize], &bounds[kept..][..greatest_bytes as usize]];
            Extremes { bounds: (nulls + nans < span.end - span.start).then(|| both.map(<[u8]>::to_vec)), nulls, nans }
        };
        Ok(answers.zip(spans).map(extremes).collect())
    }
}
