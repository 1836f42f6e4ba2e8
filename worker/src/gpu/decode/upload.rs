//! Brings pages to the device, and decompresses them there or on the way.
//!
//! The kernels check what they read, so pages go straight to the device. Only Brotli, encrypted pages, and a task
//! with a page that the kernels did not accept, go through host memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use pagescan_format::ids::{ChunkId, PageId};
use pagescan_format::page::header::{Encoding, PageHeader, PageKind};
use pagescan_format::page::map::PageMap;
use pagescan_kernels::abi::{CompressedPage, Fault, Form, PageTask, Ptr};
use pagescan_kernels::{Codec, Lane};
use parquet::basic::CompressionCodec;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;
use tokio::sync::Semaphore;

use super::{gds, host_decompress};
use crate::gpu::stop::Stop;
use crate::metadata::parquet_file::ParquetFile;
use crate::pages::codec::{BEST_LZ4_RATIO, BEST_SNAPPY_RATIO};
use crate::pages::decompress::{self, DecompressedPage};
use crate::pages::{Chunk, Destination, Host, LoadedChunk, LoadedPage, PageSource, Pulled};
use crate::runtime::timeline;
use crate::storage::coalesce::Group;
use crate::storage::{Memory, OpenFile};
use crate::task::CpuReason;
use crate::task::slice::Slice;
use crate::{Error, Result, Stats};

/// Less than this is read at once, without a permit.
const LARGE_READ: u64 = 1 << 20;

impl Destination for Lane {
    type Data = Ptr;
    type Error = Stop;
    const MEMORY: Memory = Memory::Pinned;

    fn receive(
        &mut self,
        bytes: usize,
        alignment: usize,
        fill: &mut dyn FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Ptr, Stop> {
        self.upload_with(bytes, alignment, |offset, piece| Ok(fill(offset, piece)?))
    }

    fn pull(
        &mut self,
        file: &OpenFile,
        group: &Group,
        pages: &[Range<usize>],
        stats: &mut Stats,
    ) -> Result<Option<Pulled<Ptr>>, Stop> {
        gds::pull(self, file, group, pages, stats)
    }

    fn adopt(&mut self, bytes: Bytes) -> Result<Ptr, Stop> {
        Ok(self.upload(&bytes)?)
    }

    fn part(data: &Ptr, range: Range<usize>) -> Ptr {
        data.plus(range.start)
    }
}

/// A leaf of one of the scan's columns, by its position among that column's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Leaf {
    pub column: usize,
    pub position: usize,
}

/// Pages of one leaf in one slice.
pub struct Request {
    pub slice: usize,
    pub leaf: Leaf,
    pub chunk: Chunk,
    pub pages: Vec<PageId>,
}

#[derive(Clone, Copy)]
pub struct DevicePage {
    pub id: Option<PageId>,
    pub encoding: Encoding,
    /// With the page's own fields filled in: its data, levels and tag.
    pub task: PageTask,
}

pub struct DeviceChunk {
    pub map: Arc<PageMap>,
    pub dictionary: Option<DevicePage>,
    pub pages: Vec<DevicePage>,
}

/// The pages that a task has on the device.
pub struct Uploads {
    /// By slice and leaf.
    pub chunks: HashMap<(usize, Leaf), DeviceChunk>,
    /// By tag: each page's slice, chunk and id.
    tagged: Vec<(usize, ChunkId, Option<PageId>)>,
    /// Whether the host decompresses every page.
    all_on_host: bool,
    compressed: BTreeMap<Codec, Vec<CompressedPage>>,
}

impl Uploads {
    pub fn new(all_on_host: bool) -> Self {
        Self { chunks: HashMap::new(), tagged: Vec::new(), all_on_host, compressed: BTreeMap::new() }
    }

    pub fn data_pages(&self) -> u64 {
        self.tagged.iter().filter(|(_, _, page)| page.is_some()).count() as u64
    }

    pub fn locate_fault(&self, slices: &[Slice], tag: u32, fault: Fault) -> Error {
        let (slice, chunk, page) = self.tagged[tag as usize];
        slices[slice].unit.file.locate(Error::damaged(fault).in_page(page), chunk)
    }

    /// The requests are in the order of their slices. A large read waits for one of `read_permits`.
    pub fn load(
        &mut self,
        lane: &mut Lane,
        read_permits: &Semaphore,
        slices: &[Slice],
        requests: &[Request],
        source: PageSource<'_>,
        stats: &mut Stats,
    ) -> Result<(), Stop> {
        let file_of = |request: &Request| &slices[request.slice].unit.file;
        let same_file = |left: &&Request, right: &&Request| Arc::ptr_eq(file_of(left), file_of(right));
        let same_slice = |left: &&Request, right: &&Request| left.slice == right.slice;
        let (straight, through_host): (Vec<&Request>, Vec<&Request>) = requests.iter().partition(|request| {
            let codec = file_of(request).footer.chunk(request.chunk.id).compression_codec();
            (codec == CompressionCodec::UNCOMPRESSED || device_codec(codec).is_some()) && !self.all_on_host
        });

        let bytes: u64 = straight.iter().map(|request| request.chunk.map.stored_bytes(&request.pages)).sum();
        let permit = (bytes >= LARGE_READ).then(|| {
            let _span = timeline::span("wait to read");
            block_on(read_permits.acquire())
        });
        // A file is opened and mapped once for all its row groups here. Mapping and unmapping hold up every reader.
        for requests in straight.chunk_by(same_file) {
            let file = file_of(requests[0]);
            let loader = source.loader(file)?;
            for requests in requests.chunk_by(same_slice) {
                for (request, loaded) in requests.iter().zip(loader.load(&wanted(requests), lane, stats)?) {
                    let stored = file.footer.chunk(request.chunk.id);
                    self.admit(request, loaded, |uploads, page, tag| uploads.queue_stored(lane, stored, page, tag))?;
                }
            }
        }
        drop(permit);

        for requests in through_host.chunk_by(same_file) {
            let file = file_of(requests[0]);
            let loader = source.loader(file)?;
            for requests in requests.chunk_by(same_slice) {
                let loaded = loader.load(&wanted(requests), &mut Host, stats)?;
                self.send(lane, file, requests, loaded, stats)?;
            }
        }
        for (codec, pages) in std::mem::take(&mut self.compressed) {
            // SAFETY: each input lies within a loaded page, and each output was allocated at its size, which is not 0.
            unsafe { lane.decompress(codec, pages) }?;
        }
        Ok(())
    }

    /// Decompresses pages in host memory, and sends them on.
    fn send(
        &mut self,
        lane: &mut Lane,
        file: &Arc<ParquetFile>,
        requests: &[&Request],
        loaded: Vec<LoadedChunk<Bytes>>,
        stats: &mut Stats,
    ) -> Result<(), Stop> {
        let _span = timeline::span("decompress and send");
        let mut stored = Vec::new();
        for (request, loaded) in requests.iter().zip(&loaded) {
            stored.extend(loaded.dictionary.iter().chain(&loaded.pages).map(|page| (request.chunk.id, page.clone())));
        }
        let mut decompressed = host_decompress::decompress(file, stored);
        for (request, loaded) in requests.iter().zip(loaded) {
            let chunk = file.footer.chunk(request.chunk.id);
            let reason = match chunk.compression_codec() {
                CompressionCodec::BROTLI => CpuReason::Brotli,
                _ => CpuReason::GpuCouldNotDecompress,
            };
            self.admit(request, loaded, |_, _, tag| {
                let DecompressedPage { header, body } =
                    decompressed.next().expect("pages are admitted in the same order")?;
                if chunk.compression_codec() != CompressionCodec::UNCOMPRESSED && header.uses_codec() {
                    reason.count_decompressed(stats);
                }
                Ok(page_task(&header, chunk.column_descr(), lane.upload(&body)?, body.len() as u32, tag))
            })?;
        }
        Ok(())
    }

    fn admit<Data>(
        &mut self,
        request: &Request,
        loaded: LoadedChunk<Data>,
        mut task_of: impl FnMut(&mut Self, &LoadedPage<Data>, u32) -> Result<PageTask, Stop>,
    ) -> Result<(), Stop> {
        let mut upload = |page: LoadedPage<Data>| -> Result<DevicePage, Stop> {
            self.tagged.push((request.slice, request.chunk.id, page.id));
            let task = task_of(self, &page, self.tagged.len() as u32 - 1)?;
            Ok(DevicePage { id: page.id, encoding: page.header.encoding, task })
        };
        let dictionary = loaded.dictionary.map(&mut upload).transpose()?;
        let pages = loaded.pages.into_iter().map(upload).collect::<Result<_, _>>()?;
        let map = request.chunk.map.clone();
        self.chunks.insert((request.slice, request.leaf), DeviceChunk { map, dictionary, pages });
        Ok(())
    }

    /// For a page that is on the device as it is stored. If it is compressed, it joins the next launch of its codec.
    fn queue_stored(
        &mut self,
        lane: &mut Lane,
        chunk: &ColumnChunkMetaData,
        page: &LoadedPage<Ptr>,
        tag: u32,
    ) -> Result<PageTask, Stop> {
        let header = &page.header;
        if decompress::has_old_levels(header, chunk.column_descr()) {
            return Err(Stop::NeedsHost);
        }
        let body = page.stored.plus(header.header_bytes as usize);
        let task = page_task(header, chunk.column_descr(), body, header.compressed_bytes, tag);
        let Some(codec) = device_codec(chunk.compression_codec()).filter(|_| header.uses_codec()) else {
            return Ok(task);
        };
        let (input_bytes, output_bytes) = (task.data_bytes, header.uncompressed_bytes - header.bare_level_bytes());
        let form = if chunk.compression_codec() == CompressionCodec::LZ4 { Form::MaybeFramed } else { Form::Whole };
        let beyond = |ratio: u64| u64::from(output_bytes) > u64::from(input_bytes) * ratio;
        match codec {
            _ if output_bytes == 0 => return Ok(PageTask { data_bytes: 0, ..task }),
            Codec::Snappy if beyond(BEST_SNAPPY_RATIO) => return Err(Stop::Refused(tag, Fault::BadSnappy)),
            Codec::Lz4 if beyond(BEST_LZ4_RATIO) => return Err(Stop::Refused(tag, Fault::BadLz4)),
            _ => {}
        }
        let (input, output) = (task.data, lane.allocate(output_bytes as usize)?);
        let page =
            CompressedPage { input, output, whole: Ptr::NULL, input_bytes, output_bytes, tag, form: form as u32 };
        self.compressed.entry(codec).or_default().push(page);
        Ok(PageTask { data: output, data_bytes: output_bytes, ..task })
    }
}

fn device_codec(codec: CompressionCodec) -> Option<Codec> {
    match codec {
        CompressionCodec::SNAPPY => Some(Codec::Snappy),
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => Some(Codec::Lz4),
        CompressionCodec::ZSTD => Some(Codec::Zstd),
        CompressionCodec::GZIP => Some(Codec::Gzip),
        _ => None,
    }
}

fn wanted<'a>(requests: &[&'a Request]) -> Vec<(&'a Chunk, Vec<PageId>)> {
    requests.iter().map(|request| (&request.chunk, request.pages.clone())).collect()
}

/// Finds a page's levels and data. The loader has checked that a V2 page's levels lie within it.
fn page_task(header: &PageHeader, leaf: &ColumnDescriptor, body: Ptr, bytes: u32, tag: u32) -> PageTask {
    let mut task = PageTask {
        data: body.plus(header.bare_level_bytes() as usize),
        data_bytes: bytes - header.bare_level_bytes(),
        level_count: header.values,
        tag,
        ..PageTask::default()
    };
    if header.is_data() {
        (task.max_repetition, task.max_definition) = (leaf.max_rep_level() as u32, leaf.max_def_level() as u32);
    }
    if let PageKind::DataV2 { repetition_bytes, definition_bytes, .. } = header.kind {
        (task.levels, task.repetition_bytes, task.definition_bytes) = (body, repetition_bytes, definition_bytes);
    }
    task
}
