//! The launcher of `summarize.cu`.

use crate::Result;
use crate::abi::{Span, SpanSummary, SummaryArgs};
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
