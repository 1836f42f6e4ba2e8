//! A typed launcher for each kernel.
//!
//! Kernels trust the pointers and sizes in their arguments, which is why launchers are unsafe. They do not
//! trust the bytes of a page. A fault shows at the lane's next download.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::Pod;

use crate::Result;
use crate::abi::{
    CompressedPage, DecodeArgs, FillArgs, PackArgs, PageTask, Ptr, QueryArgs, SnappyArgs, StringArgs, THREADS, ZstdArgs,
};
use crate::backend::{Function, Module, ZstdBatch};
use crate::device::QueryKernel;
use crate::lane::Lane;
use crate::queue::Command;

/// The encodings that have a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PageEncoding {
    Plain,
    PlainByteArray,
    Dictionary,
    RleBoolean,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codec {
    Snappy,
    /// Only where [`crate::Device::has_zstd`].
    Zstd,
}

const FIXED_KERNELS: [&str; 10] = [
    "decompress_snappy",
    "check_zstd",
    "decode_plain",
    "decode_byte_array",
    "decode_dictionary",
    "decode_rle_boolean",
    "fill_constant",
    "pack_bits",
    "size_strings",
    "gather_strings",
];

pub(crate) struct FixedKernels {
    functions: HashMap<&'static str, Function>,
    _module: Box<dyn Module>,
}

impl FixedKernels {
    pub(crate) fn find(module: Box<dyn Module>) -> Result<Self> {
        let functions = FIXED_KERNELS.iter().map(|&name| Ok((name, module.function(name)?))).collect::<Result<_>>()?;
        Ok(Self { functions, _module: module })
    }
}

impl Lane {
    /// Blocks for a kernel that gives each row a thread.
    pub fn blocks_for(rows: usize) -> usize {
        rows.div_ceil(THREADS as usize)
    }

    /// # Safety
    /// As [`Self::launch`].
    unsafe fn launch_fixed(&mut self, name: &'static str, blocks: usize, args: impl Pod) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(name, self.device.fixed.functions[name], blocks, args) };
        Ok(())
    }

    /// # Safety
    /// Each page's input and output are allocated at their stated sizes, and no outputs overlap. Unlike our
    /// own kernels, nvCOMP trusts the bytes of a page, and damaged ones can cost the whole CUDA context.
    pub unsafe fn decompress(&mut self, codec: Codec, pages: &[CompressedPage]) -> Result<()> {
        let (tasks, status) = (self.upload(pages)?, self.status);
        // SAFETY: the caller's promise, with a block or a thread for each page.
        unsafe {
            match codec {
                Codec::Snappy => self.launch_fixed("decompress_snappy", pages.len(), SnappyArgs { tasks, status }),
                Codec::Zstd => {
                    let batch = self.zstd_batch(pages)?;
                    let ZstdBatch { written, verdicts, .. } = batch;
                    self.queue.push("nvcomp_zstd", Command::Zstd(batch));
                    let args = ZstdArgs { tasks, written, verdicts, status, pages: pages.len() as u64 };
                    self.launch_fixed("check_zstd", Self::blocks_for(pages.len()), args)
                }
            }
        }
    }

    /// nvCOMP loads its kernels when it is first called, which a query should not have to wait for.
    pub fn warm_up(&mut self) -> Result<()> {
        const ONE_BYTE_FRAME: [u8; 10] = [0x28, 0xb5, 0x2f, 0xfd, 0x20, 1, 0x09, 0, 0, 0];
        if !self.device.has_zstd() {
            return Ok(());
        }
        self.begin()?;
        let (input, output) = (self.upload(&ONE_BYTE_FRAME)?, self.allocate(1)?);
        let page = CompressedPage { input, output, input_bytes: 10, output_bytes: 1, ..CompressedPage::default() };
        // SAFETY: the frame is valid, and both ends have just been allocated.
        unsafe { self.decompress(Codec::Zstd, &[page]).and_then(|()| self.download(&[])).map(drop) }
    }

    fn zstd_batch(&mut self, pages: &[CompressedPage]) -> Result<ZstdBatch> {
        let sizes = || pages.iter().map(|page| page.output_bytes as usize);
        let scratch_bytes =
            self.queue.stream.zstd_scratch_bytes(pages.len(), sizes().max().unwrap_or(0), sizes().sum())?;
        let mut array = |field: fn(&CompressedPage) -> u64| self.upload(&pages.iter().map(field).collect::<Vec<_>>());
        Ok(ZstdBatch {
            pages: pages.len(),
            inputs: array(|page| page.input.0)?,
            input_sizes: array(|page| page.input_bytes.into())?,
            outputs: array(|page| page.output.0)?,
            output_sizes: array(|page| page.output_bytes.into())?,
            written: self.allocate(pages.len() * size_of::<u64>())?,
            verdicts: self.allocate(pages.len() * size_of::<u32>())?,
            scratch: self.allocate(scratch_bytes)?,
            scratch_bytes,
        })
    }

    /// `selection` is a mask and its ranks, or two nulls.
    ///
    /// # Safety
    /// Each task meets what [`PageTask`] says, its layout suits the encoding, and its arrays have an
    /// element for every row that its spans and the mask send there.
    pub unsafe fn decode(&mut self, encoding: PageEncoding, tasks: &[PageTask], selection: (Ptr, Ptr)) -> Result<()> {
        let name = match encoding {
            PageEncoding::Plain => "decode_plain",
            PageEncoding::PlainByteArray => "decode_byte_array",
            PageEncoding::Dictionary => "decode_dictionary",
            PageEncoding::RleBoolean => "decode_rle_boolean",
        };
        let args =
            DecodeArgs { tasks: self.upload(tasks)?, mask: selection.0, ranks: selection.1, status: self.status };
        // SAFETY: the caller's promise, with a block for each task.
        unsafe { self.launch_fixed(name, tasks.len(), args) }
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
        let args =
            StringArgs { views, blocks: self.upload(starts)?, offsets, bytes, status: self.status, rows: rows as u64 };
        // SAFETY: the caller's promise.
        unsafe { self.launch_fixed("gather_strings", Self::blocks_for(rows), args) }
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
