//! A typed launcher for each kernel.
//!
//! Kernels trust the pointers and sizes in their arguments, which is why launchers are unsafe. They do not
//! trust the bytes of a page. A fault shows at the lane's next download.

pub mod codecs;
pub mod summarize;

use std::sync::Arc;

use bytemuck::Pod;

use crate::Result;
use crate::abi::{
    DecodeArgs, DeltaMark, EntryArgs, FillArgs, LevelArgs, LevelTask, PackArgs, PageTask, Ptr, QueryArgs, RowStarts,
    SECTION_BYTES, Section, StringArgs, SurveyArgs, THREADS, TILE,
};
use crate::runtime::device::QueryKernel;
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

/// How many sections a chain of this many bytes has.
pub(crate) fn sections_in(bytes: u32) -> usize {
    (bytes / SECTION_BYTES) as usize + 1
}

impl Lane {
    /// Blocks for a kernel that gives each row a thread.
    pub fn blocks_for(rows: usize) -> usize {
        rows.div_ceil(THREADS as usize)
    }

    /// # Safety
    /// As [`Self::launch`].
    pub(crate) unsafe fn launch_fixed(&mut self, name: &'static str, blocks: usize, args: impl Pod) -> Result<()> {
        let function = self.device.fixed_kernel(name)?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(name, function, blocks, args) };
        Ok(())
    }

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

    /// Waits for the rows that start in each of these pages of a list.
    ///
    /// # Safety
    /// Each task's data and levels are as [`PageTask`] says.
    pub unsafe fn count_rows(&mut self, tasks: &[PageTask]) -> Result<Vec<RowStarts>> {
        // SAFETY: the caller's promise.
        unsafe { self.ask_of_pages("count_rows", tasks) }
    }

    /// # Safety
    /// The kernel needs only a page's data and levels, and writes a `T` to its `values`.
    unsafe fn ask_of_pages<T: Pod>(&mut self, name: &'static str, tasks: &[PageTask]) -> Result<Vec<T>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let answers = self.allocate(tasks.len() * size_of::<T>())?;
        let asking = |(at, task): (usize, &PageTask)| PageTask { values: answers.plus(at * size_of::<T>()), ..*task };
        let tasks: Vec<PageTask> = tasks.iter().enumerate().map(asking).collect();
        let args = DecodeArgs { tasks: self.upload(&tasks)?, status: self.status };
        // SAFETY: the caller's promise, and each page has room for its answer.
        unsafe {
            self.launch_fixed(name, tasks.len(), args)?;
            Ok(self.download(&[(answers, tasks.len() * size_of::<T>())])?[0].typed().to_vec())
        }
    }

    /// # Safety
    /// Each page meets what [`PageTask`] says, and its `values` has [`crate::abi::Levels`] for all its levels.
    pub unsafe fn decode_levels(&mut self, tasks: &[LevelTask]) -> Result<()> {
        let args = LevelArgs { tasks: self.upload(tasks)?, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch_fixed("decode_levels", tasks.len(), args) }
    }

    /// Blocks for the kernels that take [`EntryArgs`].
    pub fn tiles_for(levels: u32) -> usize {
        levels.div_ceil(TILE) as usize
    }

    /// # Safety
    /// There are `count` levels, and `own.starts` has an element for each tile of them.
    pub unsafe fn count_entries(&mut self, args: EntryArgs) -> Result<()> {
        let args = EntryArgs { status: self.status, ..args };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("count_entries", Self::tiles_for(args.count), args) }
    }

    /// # Safety
    /// The depths' starts are the running totals of the counts downloaded from [`Self::count_entries`] for these
    /// levels, and the outputs have the sizes that [`EntryArgs`] says.
    pub unsafe fn write_entries(&mut self, args: EntryArgs) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("write_entries", Self::tiles_for(args.count), args) }
    }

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

    /// # Safety
    /// The slots are those that the kernel was generated for, their columns have an element for each row, and
    /// the other arguments and `blocks` are as the step's source says.
    pub unsafe fn run_query(&mut self, kernel: &Arc<QueryKernel>, blocks: usize, args: QueryArgs) {
        self.launched.push(kernel.clone());
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel.name, kernel.function, blocks, QueryArgs { status: self.status, ..args }) }
    }
}
