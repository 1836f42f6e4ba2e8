//! A typed launcher for each kernel.
//!
//! Kernels trust the pointers and sizes in their arguments, which is why launchers are unsafe. They do not
//! trust the bytes of a page. A fault shows at the lane's next download.

use std::sync::Arc;

use crate::Result;
use crate::abi::{
    DecodeArgs, FillArgs, PackArgs, PageTask, Ptr, QueryArgs, Slot, SnappyArgs, SnappyTask, StringArgs, THREADS,
};
use crate::backend::{Function, Module};
use crate::device::QueryKernel;
use crate::lane::Lane;

/// The encodings that have a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageEncoding {
    Plain,
    PlainByteArray,
    Dictionary,
    RleBoolean,
}

pub(crate) struct FixedKernels {
    snappy: Function,
    plain: Function,
    byte_array: Function,
    dictionary: Function,
    rle_boolean: Function,
    fill: Function,
    pack_bits: Function,
    size_strings: Function,
    gather_strings: Function,
    _module: Box<dyn Module>,
}

impl FixedKernels {
    pub(crate) fn find(module: Box<dyn Module>) -> Result<Self> {
        Ok(Self {
            snappy: module.function("decompress_snappy")?,
            plain: module.function("decode_plain")?,
            byte_array: module.function("decode_byte_array")?,
            dictionary: module.function("decode_dictionary")?,
            rle_boolean: module.function("decode_rle_boolean")?,
            fill: module.function("fill_constant")?,
            pack_bits: module.function("pack_bits")?,
            size_strings: module.function("size_strings")?,
            gather_strings: module.function("gather_strings")?,
            _module: module,
        })
    }
}

impl Lane {
    /// Blocks for a kernel that gives each row a thread.
    pub fn blocks_for(rows: usize) -> usize {
        rows.div_ceil(THREADS as usize)
    }

    /// # Safety
    /// Each task's input and output are allocated at their stated sizes, and no outputs overlap.
    pub unsafe fn decompress_snappy(&mut self, tasks: &[SnappyTask]) -> Result<()> {
        let args = SnappyArgs { tasks: self.upload(tasks)?, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch(self.device.fixed.snappy, tasks.len(), args) }
    }

    /// `selection` is a mask and its ranks, or two nulls.
    ///
    /// # Safety
    /// Each task meets what [`PageTask`] says, its layout suits the encoding, and its arrays have an
    /// element for every row that its spans and the mask send there.
    pub unsafe fn decode(&mut self, encoding: PageEncoding, tasks: &[PageTask], selection: (Ptr, Ptr)) -> Result<()> {
        let fixed = &self.device.fixed;
        let function = match encoding {
            PageEncoding::Plain => fixed.plain,
            PageEncoding::PlainByteArray => fixed.byte_array,
            PageEncoding::Dictionary => fixed.dictionary,
            PageEncoding::RleBoolean => fixed.rle_boolean,
        };
        let args =
            DecodeArgs { tasks: self.upload(tasks)?, mask: selection.0, ranks: selection.1, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch(function, tasks.len(), args) }
    }

    /// # Safety
    /// The arrays have `rows` elements.
    pub unsafe fn fill(&mut self, args: FillArgs) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(self.device.fixed.fill, Self::blocks_for(args.rows as usize), args) }
    }

    /// # Safety
    /// `bytes` has `rows` elements, and `bits` a word for every 32 of them.
    pub unsafe fn pack_bits(&mut self, bytes: Ptr, bits: Ptr, rows: usize) -> Result<()> {
        let args = PackArgs { bytes, bits, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch(self.device.fixed.pack_bits, Self::blocks_for(rows), args) }
    }

    /// Returns an array with the total length of each block of rows, as `u64`.
    ///
    /// # Safety
    /// `views` has `rows` elements.
    pub unsafe fn size_strings(&mut self, views: Ptr, rows: usize) -> Result<Ptr> {
        let blocks = self.allocate(Self::blocks_for(rows) * size_of::<u64>())?;
        let args = StringArgs { views, blocks, status: self.status, rows: rows as u64, ..StringArgs::default() };
        // SAFETY: the caller's promise.
        unsafe { self.launch(self.device.fixed.size_strings, Self::blocks_for(rows), args) }?;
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
        let args =
            StringArgs { views, blocks: self.upload(starts)?, offsets, bytes, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch(self.device.fixed.gather_strings, Self::blocks_for(rows), args) }
    }

    /// # Safety
    /// The slots are those that the kernel was generated for, their columns have `rows` elements, and
    /// `output` has room for what `blocks` blocks write.
    pub unsafe fn run_query(
        &mut self,
        kernel: &Arc<QueryKernel>,
        blocks: usize,
        slots: &[Slot],
        rows: usize,
        output: Ptr,
    ) -> Result<()> {
        self.launched.push(kernel.clone());
        let args = QueryArgs { slots: self.upload(slots)?, output, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch(kernel.function, blocks, args) }
    }
}
