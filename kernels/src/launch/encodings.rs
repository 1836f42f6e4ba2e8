//! Launchers for the encodings of a page's values.

use super::sections_in;
use crate::Result;
use crate::abi::{DecodeArgs, DeltaMark, PageTask, Section, SurveyArgs, THREADS, TILE};
use crate::runtime::lane::Lane;

/// A delta page has a stretch for about this many levels, and at most one for each thread of a block.
const STRETCH_LEVELS: u32 = 4 * TILE;

/// The encodings that have a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageEncoding {
    Plain,
    PlainByteArray,
    Dictionary,
    RleBoolean,
    DeltaBinary,
    DeltaLength,
    DeltaPrefix,
    Split,
}

impl PageEncoding {
    pub fn kernel_name(self) -> &'static str {
        match self {
            PageEncoding::Plain => "decode_plain",
            PageEncoding::PlainByteArray => "decode_byte_array",
            PageEncoding::Dictionary => "decode_dictionary",
            PageEncoding::RleBoolean => "decode_rle_boolean",
            PageEncoding::DeltaBinary => "decode_delta_binary",
            PageEncoding::DeltaLength => "decode_delta_length",
            PageEncoding::DeltaPrefix => "decode_delta_prefix",
            PageEncoding::Split => "decode_split",
        }
    }
}

impl Lane {
    /// # Safety
    /// Each task meets what [`PageTask`] and the kernel's source say, its layout suits the encoding, and its arrays
    /// have an element for every row that its spans and its mask send there.
    pub unsafe fn decode(&mut self, encoding: PageEncoding, tasks: &[PageTask]) -> Result<()> {
        let args = DecodeArgs { tasks: self.upload(tasks)?, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch_fixed(encoding.kernel_name(), tasks.len(), args) }
    }

    /// Gives pages the scratch with which a block can start anywhere in them, if their encoding has any.
    ///
    /// # Safety
    /// Each task's data and levels are as [`PageTask`] says.
    pub unsafe fn survey(&mut self, encoding: PageEncoding, tasks: &mut [PageTask]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match encoding {
                PageEncoding::PlainByteArray => self.survey_byte_arrays(tasks),
                PageEncoding::DeltaBinary => self.survey_deltas(tasks, 1),
                PageEncoding::DeltaLength => self.survey_deltas(tasks, 2),
                _ => Ok(()),
            }
        }
    }

    /// # Safety
    /// As [`Self::survey`].
    unsafe fn survey_deltas(&mut self, tasks: &mut [PageTask], rounds: u32) -> Result<()> {
        let marks = |task: &PageTask| task.level_count.div_ceil(STRETCH_LEVELS).clamp(1, THREADS) + 1;
        let Some(blocks_per_task) = tasks.iter().map(marks).max() else { return Ok(()) };
        for task in tasks.iter_mut() {
            task.scratch_bytes = marks(task) * size_of::<DeltaMark>() as u32;
            task.scratch = self.allocate(task.scratch_bytes as usize)?;
        }
        let args = SurveyArgs { tasks: self.upload(tasks)?, status: self.status, blocks_per_task, round: 0 };
        let blocks = tasks.len() * blocks_per_task as usize;
        // SAFETY: the caller's promise, with a block for each page and then for each mark.
        unsafe {
            self.launch_fixed("mark_deltas", tasks.len(), args)?;
            (0..rounds).try_for_each(|round| self.launch_fixed("sum_deltas", blocks, SurveyArgs { round, ..args }))
        }
    }

    /// # Safety
    /// As [`Self::survey`].
    unsafe fn survey_byte_arrays(&mut self, tasks: &mut [PageTask]) -> Result<()> {
        let Some(longest) = tasks.iter().map(|task| task.data_bytes).max() else { return Ok(()) };
        for task in tasks.iter_mut() {
            task.scratch = self.allocate(sections_in(task.data_bytes) * size_of::<Section>())?;
        }
        let blocks = Self::blocks_for(sections_in(longest));
        let args =
            SurveyArgs { tasks: self.upload(tasks)?, status: self.status, blocks_per_task: blocks as u32, round: 0 };
        // SAFETY: the caller's promise, with a thread for each section and then a block for each page.
        unsafe {
            self.launch_fixed("survey_byte_array", tasks.len() * blocks, args)?;
            self.launch_fixed("link_byte_array", tasks.len(), args)
        }
    }

    /// Waits for the total length of the prefixes in each of these DELTA_BYTE_ARRAY pages.
    ///
    /// # Safety
    /// Each task's data and levels are as [`PageTask`] says.
    pub unsafe fn size_prefixes(&mut self, tasks: &[PageTask]) -> Result<Vec<u64>> {
        // SAFETY: the caller's promise.
        unsafe { self.ask_of_pages("size_delta_prefix", tasks) }
    }
}
