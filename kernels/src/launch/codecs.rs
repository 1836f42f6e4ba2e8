//! Launchers for the codecs.

use super::sections_in;
use crate::Result;
use crate::abi::{
    ChecksumArgs, CompressedPage, CutArgs, DecompressArgs, Form, GzipArgs, Ptr, SNAPPY_PIECE_BYTES, Section, THREADS,
    View, ZSTD_BLOCK_ROOM, ZstdArgs, ZstdPage, ZstdQueue,
};
use crate::runtime::lane::Lane;

/// Blocks share a Snappy page that holds more than this. Writers aim for 1 MiB, and overshoot a little.
const LARGE_SNAPPY_PAGE: u32 = 3 << 19;

const ZSTD_BLOCK_BYTES: u32 = 128 << 10;
/// A page with more blocks than one for this much of its output is left to the host.
const ZSTD_SMALL_BLOCK_BYTES: u64 = 1024;
const WARPS: usize = THREADS as usize / 32;

/// The kernels of ZSTD and gzip leave to the host whatever they do not accept, so they never call a page damaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Codec {
    Snappy,
    /// Each page's form says whether it may have Hadoop's frames.
    Lz4,
    Zstd,
    Gzip,
}

impl Lane {
    /// Waits for the CRC-32 of each.
    ///
    /// # Safety
    /// Each lies within an allocation, and is shorter than 2^31 bytes.
    pub unsafe fn checksums(&mut self, bodies: &[View]) -> Result<Vec<u32>> {
        if bodies.is_empty() {
            return Ok(Vec::new());
        }
        let bytes = bodies.len() * size_of::<u32>();
        let args = ChecksumArgs { bodies: self.upload(bodies)?, checksums: self.allocate(bytes)? };
        // SAFETY: the caller's promise, with a block and room for an answer for each.
        unsafe {
            self.launch_fixed("checksum_pages", bodies.len(), args)?;
            Ok(self.download(&[(args.checksums, bytes)])?[0].typed().to_vec())
        }
    }

    /// # Safety
    /// Each page's input and output are allocated at their stated sizes, and no outputs overlap.
    pub unsafe fn decompress(&mut self, codec: Codec, mut pages: Vec<CompressedPage>) -> Result<()> {
        // Blocks start in order, so the longest should not be last.
        pages.sort_by_key(|page| std::cmp::Reverse(page.output_bytes));
        // SAFETY: the caller's promise, with a block for each page.
        unsafe {
            match codec {
                Codec::Snappy => self.decompress_snappy(pages),
                Codec::Lz4 => {
                    let args = DecompressArgs { tasks: self.upload(&pages)?, status: self.status };
                    self.launch_fixed("decompress_lz4", pages.len(), args)
                }
                Codec::Zstd => self.decompress_zstd(&pages),
                Codec::Gzip => {
                    let (tasks, all_bytes) = (self.upload(&pages)?, self.upload(&Vec::from_iter(0..=u8::MAX))?);
                    self.launch_fixed(
                        "decompress_gzip",
                        pages.len(),
                        GzipArgs { tasks, all_bytes, status: self.status },
                    )
                }
            }
        }
    }

    /// # Safety
    /// As [`Self::decompress`], with the largest page first.
    unsafe fn decompress_snappy(&mut self, mut pages: Vec<CompressedPage>) -> Result<()> {
        let large = pages.partition_point(|page| page.output_bytes > LARGE_SNAPPY_PAGE);
        pages[..large].iter_mut().for_each(|page| page.form = Form::Cut as u32);
        let args = DecompressArgs { tasks: self.upload(&pages)?, status: self.status };
        let mut tasks = args.tasks;
        // SAFETY: the caller's promise, with a block for each page.
        unsafe {
            for alike in pages[..large].chunk_by(|left, right| left.output_bytes.ilog2() == right.output_bytes.ilog2())
            {
                self.decompress_pieces(alike, tasks)?;
                tasks = tasks.plus(size_of_val(alike));
            }
            self.launch_fixed("decompress_snappy", pages.len(), args)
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
    /// As [`Self::decompress`].
    unsafe fn decompress_zstd(&mut self, pages: &[CompressedPage]) -> Result<()> {
        let mut tasks = Vec::with_capacity(pages.len());
        for &page in pages {
            let bytes = u64::from(page.output_bytes);
            let max_blocks = 16 + bytes / ZSTD_SMALL_BLOCK_BYTES;
            // A literal takes one byte. A sequence takes eight, and yields at least three.
            let scratch_bytes = bytes * 8 / 3 + max_blocks * u64::from(ZSTD_BLOCK_ROOM);
            tasks.push(ZstdPage { page, scratch: self.allocate(scratch_bytes as usize)?, scratch_bytes, max_blocks });
        }
        let max_blocks: u64 = tasks.iter().map(|task| task.max_blocks).sum();
        let mut queue = || -> Result<ZstdQueue> {
            let (blocks, counts) = (self.allocate(max_blocks as usize * size_of::<Ptr>())?, self.upload(&[0_u32; 2])?);
            Ok(ZstdQueue { blocks, length: counts, taken: counts.plus(size_of::<u32>()) })
        };
        let (sequence_queue, literal_queue) = (queue()?, queue()?);
        let (tasks, count) = (self.upload(&tasks)?, pages.len());
        let args = ZstdArgs { tasks, sequence_queue, literal_queue, status: self.status, pages: count as u64 };
        // Compressors may cut blocks short. Warps that find the queue empty cost next to nothing.
        let likely_blocks: usize =
            pages.iter().map(|page| 2 * (page.output_bytes / ZSTD_BLOCK_BYTES) as usize + 1).sum();
        // SAFETY: the caller's promise, and the scratch memory and the queues have just been given their sizes.
        unsafe {
            self.launch_fixed("survey_zstd", count.div_ceil(WARPS), args)?;
            self.launch_fixed("decode_zstd", 2 * likely_blocks.div_ceil(WARPS), args)?;
            self.launch_fixed("write_zstd", count, args)
        }
    }
}
