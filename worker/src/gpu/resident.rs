//! Brings pages to the device, and decompresses them there.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use futures::executor::block_on;
use pagescan_kernels::abi::{CompressedPage, Fault, Levels, PageTask, Ptr};
use pagescan_kernels::{Codec, Lane};
use pagescan_shared::ids::{ChunkId, PageId};
use pagescan_shared::page_header::{Encoding, PageHeader, PageKind};
use parquet::basic::CompressionCodec;
use tokio::sync::Semaphore;

use super::Stop;
use crate::cpu::snappy;
use crate::read::{Destination, LoadedPage, Loader};
use crate::slice::Slice;
use crate::{Error, Result, Settings, Stats, timeline};

/// Less than this is read at once, without waiting for a turn.
const LARGE_READ: u64 = 1 << 20;

impl Destination for Lane {
    type Data = Ptr;
    type Error = Stop;
    const FOR_GPU: bool = true;

    fn receive(
        &mut self,
        bytes: usize,
        alignment: usize,
        fill: &mut dyn FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Ptr, Stop> {
        self.upload_with(bytes, alignment, |offset, piece| Ok(fill(offset, piece)?))
    }

    fn part(data: &Ptr, range: Range<usize>) -> Ptr {
        data.plus(range.start)
    }
}

pub struct ResidentPage {
    pub id: Option<PageId>,
    pub header: PageHeader,
    /// With the page's own fields filled in: its data, levels and tag.
    pub task: PageTask,
}

pub struct ResidentChunk {
    pub dictionary: Option<ResidentPage>,
    pub pages: Vec<ResidentPage>,
}

/// The pages that a task has on the device.
#[derive(Default)]
pub struct Resident {
    /// By slice and column.
    pub chunks: HashMap<(usize, usize), ResidentChunk>,
    /// By tag: each page's slice, chunk and id.
    places: Vec<(usize, ChunkId, Option<PageId>)>,
}

impl Resident {
    pub fn data_pages(&self) -> u64 {
        self.places.iter().filter(|(_, _, page)| page.is_some()).count() as u64
    }

    pub fn blame(&self, slices: &[Slice], tag: u32, fault: Fault) -> Error {
        let (slice, chunk, page) = self.places[tag as usize];
        slices[slice].unit.file.locate(Error::damaged(fault).in_page(page), chunk)
    }

    /// Loads, for each slice, the given pages of the given columns.
    pub fn load(
        &mut self,
        lane: &mut Lane,
        readers: &Semaphore,
        slices: &[Slice],
        wanted: Vec<Vec<(usize, Vec<PageId>)>>,
        settings: &Settings,
        stats: &mut Stats,
    ) -> Result<(), Stop> {
        let bytes = |(slice, wanted): (&Slice, &Vec<(usize, Vec<PageId>)>)| {
            let of_column = |(column, pages): &(usize, Vec<PageId>)| {
                Some(slice.unit.stored(*column)?.chunks[0].map.stored_bytes(pages))
            };
            wanted.iter().filter_map(of_column).sum::<u64>()
        };
        let _turn = (slices.iter().zip(&wanted).map(bytes).sum::<u64>() >= LARGE_READ).then(|| {
            let _span = timeline::span("wait to read");
            block_on(readers.acquire())
        });
        let mut compressed = BTreeMap::<Codec, Vec<CompressedPage>>::new();
        for (at, (slice, wanted)) in slices.iter().zip(wanted).enumerate().filter(|(_, (_, wanted))| !wanted.is_empty())
        {
            let file = &slice.unit.file;
            let chunk_of = |(column, pages)| Some((column, (&slice.unit.stored(column)?.chunks[0], pages)));
            let (columns, request): (Vec<usize>, Vec<_>) = wanted.into_iter().filter_map(chunk_of).unzip();
            let loaded = Loader::new(file, settings)?.load(&request, lane, stats)?;
            for ((column, (chunk, _)), loaded) in columns.into_iter().zip(&request).zip(loaded) {
                let stored = file.footer.chunk(chunk.id);
                let codec = match stored.compression_codec() {
                    CompressionCodec::SNAPPY => Some(Codec::Snappy),
                    CompressionCodec::ZSTD => Some(Codec::Zstd),
                    _ => None,
                };
                let nullable = stored.column_descr().max_def_level() > 0;
                let mut settle = |page: LoadedPage<Ptr>| -> Result<ResidentPage, Stop> {
                    let tag = self.places.len() as u32;
                    self.places.push((at, chunk.id, page.id));
                    let (mut task, expanded) = split(&page, tag, nullable, codec.is_some())?;
                    if let Some((output_bytes, codec)) = expanded.zip(codec) {
                        if codec == Codec::Snappy
                            && u64::from(output_bytes) > u64::from(task.data_bytes) * snappy::BEST_RATIO
                        {
                            return Err(Stop::Refused(tag, Fault::BadSnappy));
                        }
                        let (input, input_bytes) = (task.data, task.data_bytes);
                        let output = lane.allocate(output_bytes as usize)?;
                        compressed.entry(codec).or_default().push(CompressedPage {
                            input,
                            output,
                            input_bytes,
                            output_bytes,
                            tag,
                            unused: 0,
                        });
                        (task.data, task.data_bytes) = (output, output_bytes);
                    }
                    Ok(ResidentPage { id: page.id, header: page.header, task })
                };
                let dictionary = loaded.dictionary.map(&mut settle).transpose()?;
                let pages = loaded.pages.into_iter().map(settle).collect::<Result<_, _>>()?;
                self.chunks.insert((at, column), ResidentChunk { dictionary, pages });
            }
        }
        for (codec, mut pages) in compressed {
            // Blocks start in order, so the longest should not be last.
            pages.sort_unstable_by_key(|page| std::cmp::Reverse(page.output_bytes));
            // SAFETY: each input lies within a loaded page, and each output was allocated above at its size.
            unsafe { lane.decompress(codec, &pages) }?;
        }
        Ok(())
    }
}

/// Finds a page's levels and data. Also gives the data's full size, if it is compressed.
fn split(page: &LoadedPage<Ptr>, tag: u32, nullable: bool, has_codec: bool) -> Result<(PageTask, Option<u32>), Stop> {
    let header = &page.header;
    if header.compressed_bytes.max(header.uncompressed_bytes) >= i32::MAX as u32 {
        return Err(Stop::PoolFull);
    }
    let body = page.stored.plus(header.header_bytes as usize);
    let mut task = PageTask { tag, ..PageTask::default() };
    let (levels, level_bytes, compressed) = match header.kind {
        PageKind::DataV1 { definition_encoding, .. } if nullable && definition_encoding != Encoding::RLE => {
            return Err(Stop::NeedsCpu(format!("levels in {definition_encoding}")));
        }
        PageKind::DataV1 { .. } => (Levels::Prefixed, 0, has_codec),
        // The loader has checked that the levels lie within the page.
        PageKind::DataV2 { repetition_bytes, definition_bytes, compressed, .. } => {
            (task.levels, task.level_bytes) = (body.plus(repetition_bytes as usize), definition_bytes);
            (Levels::Separate, repetition_bytes + definition_bytes, has_codec && compressed)
        }
        PageKind::Dictionary | PageKind::Other => (Levels::Absent, 0, has_codec),
    };
    task.level_place = if nullable { levels } else { Levels::Absent } as u32;
    let full_bytes = header.uncompressed_bytes - level_bytes;
    task.data = body.plus(level_bytes as usize);
    task.data_bytes = if compressed && full_bytes == 0 { 0 } else { header.compressed_bytes - level_bytes };
    Ok((task, (compressed && full_bytes > 0).then_some(full_bytes)))
}
