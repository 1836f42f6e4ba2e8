//! Launchers for the codecs.

use super::sections_in;
use crate::Result;
use crate::abi::{
    CompressedPage, CutArgs, DecompressArgs, Form, NvcompArgs, Ptr, SNAPPY_PIECE_BYTES, Section, THREADS,
};
use crate::runtime::backend::{NvcompBatch, NvcompFormat};
use crate::runtime::lane::Lane;
use crate::runtime::queue::Command;

/// Blocks share a Snappy page that holds more than this. Writers aim for 1 MiB, and overshoot a little.
const LARGE_SNAPPY_PAGE: u32 = 3 << 19;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codec {
    Snappy,
    /// Each page's form says whether it may have Hadoop's frames.
    Lz4,
    /// Only where [`crate::Device::has_nvcomp`].
    Nvcomp(NvcompFormat),
}

/// A stream that holds one byte.
fn one_byte(format: NvcompFormat) -> &'static [u8] {
    match format {
        NvcompFormat::Zstd => &[0x28, 0xb5, 0x2f, 0xfd, 0x20, 1, 0x09, 0, 0, 0],
        NvcompFormat::Gzip => &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 0x63, 0, 0, 0x8d, 0xef, 0x02, 0xd2, 1, 0, 0, 0],
    }
}

impl Lane {
    /// # Safety
    /// Each page's input and output are allocated at their stated sizes, no outputs overlap, and none for nvCOMP
    /// is empty. Unlike our own kernels, nvCOMP trusts the bytes of a page, and damaged ones can cost the whole
    /// CUDA context.
    pub unsafe fn decompress(&mut self, codec: Codec, mut pages: Vec<CompressedPage>) -> Result<()> {
        // Blocks start in order, so the longest should not be last.
        pages.sort_by_key(|page| std::cmp::Reverse(page.output_bytes));
        let is_cut = |page: &CompressedPage| codec == Codec::Snappy && page.output_bytes > LARGE_SNAPPY_PAGE;
        let large = pages.partition_point(is_cut);
        pages[..large].iter_mut().for_each(|page| page.form = Form::Cut as u32);
        let args = DecompressArgs { tasks: self.upload(&pages)?, status: self.status };
        // SAFETY: the caller's promise, with a block for each page.
        unsafe {
            match codec {
                Codec::Snappy => {
                    let mut tasks = args.tasks;
                    for alike in
                        pages[..large].chunk_by(|left, right| left.output_bytes.ilog2() == right.output_bytes.ilog2())
                    {
                        self.decompress_pieces(alike, tasks)?;
                        tasks = tasks.plus(size_of_val(alike));
                    }
                    self.launch_fixed("decompress_snappy", pages.len(), args)
                }
                Codec::Lz4 => self.launch_fixed("decompress_lz4", pages.len(), args),
                Codec::Nvcomp(format) => self.call_nvcomp(format, &pages, args.tasks),
            }
        }
    }

    /// # Safety
    /// As [`Self::decompress`]. `tasks` are the pages on the device, and the first is the largest.
    unsafe fn decompress_pieces(&mut self, pages: &[CompressedPage], tasks: Ptr) -> Result<()> {
        let blocks = Self::blocks_for(sections_in(pages.iter().map(|page| page.input_bytes).max().unwrap_or(0)));
        let pieces_per_task = pages[0].output_bytes.div_ceil(SNAPPY_PIECE_BYTES);
        let piece_count = pages.len() * pieces_per_task as usize;
        let sections = self.allocate(pages.len() * blocks * THREADS as usize * size_of::<Section>())?;
        let pieces = self.allocate(piece_count * size_of::<CompressedPage>())?;
        let args = CutArgs { tasks, sections, pieces, blocks_per_task: blocks as u32, pieces_per_task };
        // SAFETY: the caller's promise, and the arrays have just been given their sizes.
        unsafe {
            self.launch_fixed("survey_snappy", pages.len() * blocks, args)?;
            self.launch_fixed("cut_snappy", pages.len(), args)?;
            self.launch_fixed("decompress_snappy", piece_count, DecompressArgs { tasks: pieces, status: self.status })
        }
    }

    /// # Safety
    /// As [`Self::decompress_pieces`].
    unsafe fn call_nvcomp(&mut self, format: NvcompFormat, pages: &[CompressedPage], tasks: Ptr) -> Result<()> {
        let sizes = || pages.iter().map(|page| page.output_bytes as usize);
        let scratch_bytes =
            self.queue.stream.nvcomp_scratch_bytes(format, pages.len(), sizes().max().unwrap_or(0), sizes().sum())?;
        let mut array = |field: fn(&CompressedPage) -> u64| self.upload(&pages.iter().map(field).collect::<Vec<_>>());
        let batch = NvcompBatch {
            format,
            pages: pages.len(),
            inputs: array(|page| page.input.0)?,
            input_sizes: array(|page| page.input_bytes.into())?,
            outputs: array(|page| page.output.0)?,
            output_sizes: array(|page| page.output_bytes.into())?,
            written: self.allocate(pages.len() * size_of::<u64>())?,
            statuses: self.allocate(pages.len() * size_of::<u32>())?,
            scratch: self.allocate(scratch_bytes)?,
            scratch_bytes,
        };
        let args = NvcompArgs {
            tasks,
            inputs: batch.inputs,
            input_sizes: batch.input_sizes,
            written: batch.written,
            statuses: batch.statuses,
            placeholder: self.upload(one_byte(format))?,
            status: self.status,
            placeholder_bytes: one_byte(format).len() as u32,
            is_gzip: (format == NvcompFormat::Gzip).into(),
            pages: pages.len() as u64,
        };
        let name = if format == NvcompFormat::Gzip { "nvcomp_gzip" } else { "nvcomp_zstd" };
        // SAFETY: the caller's promise, with a thread for each page.
        unsafe {
            self.launch_fixed("screen_for_nvcomp", Self::blocks_for(pages.len()), args)?;
            self.queue.push(name, Command::Nvcomp(batch));
            self.launch_fixed("check_nvcomp", Self::blocks_for(pages.len()), args)
        }
    }

    /// nvCOMP loads its kernels when it is first called, which a query should not have to wait for.
    pub fn warm_up(&mut self) -> Result<()> {
        if !self.device.has_nvcomp() {
            return Ok(());
        }
        self.begin()?;
        for format in [NvcompFormat::Zstd, NvcompFormat::Gzip] {
            let (input, input_bytes) = (self.upload(one_byte(format))?, one_byte(format).len() as u32);
            let page =
                CompressedPage { input, output: self.allocate(1)?, input_bytes, output_bytes: 1, ..Default::default() };
            // SAFETY: the stream is valid, and both ends have just been allocated.
            unsafe { self.decompress(Codec::Nvcomp(format), vec![page]) }?;
        }
        self.finish()
    }
}
