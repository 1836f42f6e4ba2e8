//! Brings pages to the device, and decompresses them there or on the way.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pagescan_kernels::abi::{CompressedPage, Fault, Form, PageTask, Ptr};
use pagescan_kernels::{Codec, Lane, NvcompFormat};
use pagescan_shared::ids::{ChunkId, PageId};
use pagescan_shared::page_header::{Encoding, PageHeader, PageKind};
use pagescan_shared::page_map::PageMap;
use parquet::basic::CompressionCodec;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::Stop;
use crate::files::parquet_file::ParquetFile;
use crate::read::{Destination, Host, LoadedChunk, LoadedPage, Loader};
use crate::slice::Slice;
use crate::unit::Chunk;
use crate::unpack::{self, Unpacked, snappy};
use crate::{Error, Result, Settings, Stats};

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
pub struct ResidentPage {
    pub id: Option<PageId>,
    pub encoding: Encoding,
    /// With the page's own fields filled in: its data, levels and tag.
    pub task: PageTask,
}

pub struct ResidentChunk {
    pub map: Arc<PageMap>,
    pub dictionary: Option<ResidentPage>,
    pub pages: Vec<ResidentPage>,
}

/// The pages that a task has on the device.
pub struct Resident {
    /// By slice and leaf.
    pub chunks: HashMap<(usize, Leaf), ResidentChunk>,
    /// By tag: each page's slice, chunk and id.
    places: Vec<(usize, ChunkId, Option<PageId>)>,
    /// Whether the host unpacks every page.
    all_by_host: bool,
    compressed: BTreeMap<Codec, Vec<CompressedPage>>,
}

impl Resident {
    pub fn new(all_by_host: bool) -> Self {
        Self { chunks: HashMap::new(), places: Vec::new(), all_by_host, compressed: BTreeMap::new() }
    }

    pub fn data_pages(&self) -> u64 {
        self.places.iter().filter(|(_, _, page)| page.is_some()).count() as u64
    }

    pub fn blame(&self, slices: &[Slice], tag: u32, fault: Fault) -> Error {
        let (slice, chunk, page) = self.places[tag as usize];
        slices[slice].unit.file.locate(Error::damaged(fault).in_page(page), chunk)
    }

    /// The requests are in the order of their slices.
    pub fn load(
        &mut self,
        lane: &mut Lane,
        slices: &[Slice],
        requests: &[Request],
        settings: &Settings,
        stats: &mut Stats,
    ) -> Result<(), Stop> {
        // A file is opened and mapped once for all its row groups here. Mapping and unmapping hold up every reader.
        let file_of = |request: &Request| &slices[request.slice].unit.file;
        for requests in requests.chunk_by(|left, right| Arc::ptr_eq(file_of(left), file_of(right))) {
            let file = file_of(&requests[0]);
            let loader = Loader::new(file, settings)?;
            let (direct, by_host): (Vec<&Request>, Vec<&Request>) = requests.iter().partition(|request| {
                let codec = file.footer.chunk(request.chunk.id).compression_codec();
                let is_ours = codec == CompressionCodec::UNCOMPRESSED || device_codec(lane, codec).is_some();
                is_ours && !self.all_by_host
            });
            for direct in direct.chunk_by(|left, right| left.slice == right.slice) {
                let wanted: Vec<_> = direct.iter().map(|request| (&request.chunk, request.pages.clone())).collect();
                for (request, loaded) in direct.iter().zip(loader.load(&wanted, lane, stats)?) {
                    let stored = file.footer.chunk(request.chunk.id);
                    self.admit(request, loaded, |resident, page, tag| resident.settle(lane, stored, page, tag))?;
                }
            }
            for request in by_host {
                let loaded = loader.load(&[(&request.chunk, request.pages.clone())], &mut Host, stats)?.remove(0);
                self.admit(request, loaded, |_, page, tag| {
                    unpack_and_send(lane, file, request.chunk.id, page, tag, stats)
                })?;
            }
        }
        for (codec, pages) in std::mem::take(&mut self.compressed) {
            // SAFETY: each input lies within a loaded page, and each output was allocated at its size, which is not 0.
            unsafe { lane.decompress(codec, pages) }?;
        }
        Ok(())
    }

    fn admit<Data>(
        &mut self,
        request: &Request,
        loaded: LoadedChunk<Data>,
        mut task_of: impl FnMut(&mut Self, &LoadedPage<Data>, u32) -> Result<PageTask, Stop>,
    ) -> Result<(), Stop> {
        let mut resident = |page: LoadedPage<Data>| -> Result<ResidentPage, Stop> {
            self.places.push((request.slice, request.chunk.id, page.id));
            let task = task_of(self, &page, self.places.len() as u32 - 1)?;
            Ok(ResidentPage { id: page.id, encoding: page.header.encoding, task })
        };
        let dictionary = loaded.dictionary.map(&mut resident).transpose()?;
        let pages = loaded.pages.into_iter().map(resident).collect::<Result<_, _>>()?;
        let map = request.chunk.map.clone();
        self.chunks.insert((request.slice, request.leaf), ResidentChunk { map, dictionary, pages });
        Ok(())
    }

    /// For a page that is on the device as it is stored.
    fn settle(
        &mut self,
        lane: &mut Lane,
        chunk: &ColumnChunkMetaData,
        page: &LoadedPage<Ptr>,
        tag: u32,
    ) -> Result<PageTask, Stop> {
        let header = &page.header;
        if unpack::has_old_levels(header, chunk.column_descr()) {
            return Err(Stop::NeedsHost);
        }
        let body = page.stored.plus(header.header_bytes as usize);
        let task = page_task(header, chunk.column_descr(), body, header.compressed_bytes, tag);
        let Some(codec) = device_codec(lane, chunk.compression_codec()).filter(|_| header.uses_codec()) else {
            return Ok(task);
        };
        let (input_bytes, output_bytes) = (task.data_bytes, header.uncompressed_bytes - header.bare_level_bytes());
        let form = if chunk.compression_codec() == CompressionCodec::LZ4 { Form::MaybeFramed } else { Form::Whole };
        let beyond = |ratio: u64| u64::from(output_bytes) > u64::from(input_bytes) * ratio;
        match codec {
            _ if output_bytes == 0 => return Ok(PageTask { data_bytes: 0, ..task }),
            Codec::Snappy if beyond(snappy::BEST_RATIO) => return Err(Stop::Refused(tag, Fault::BadSnappy)),
            Codec::Lz4 if beyond(unpack::BEST_LZ4_RATIO) => return Err(Stop::Refused(tag, Fault::BadLz4)),
            _ => {}
        }
        let (input, output) = (task.data, lane.allocate(output_bytes as usize)?);
        let page =
            CompressedPage { input, output, whole: Ptr::NULL, input_bytes, output_bytes, tag, form: form as u32 };
        self.compressed.entry(codec).or_default().push(page);
        Ok(PageTask { data: output, data_bytes: output_bytes, ..task })
    }
}

fn device_codec(lane: &Lane, codec: CompressionCodec) -> Option<Codec> {
    match codec {
        CompressionCodec::SNAPPY => Some(Codec::Snappy),
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => Some(Codec::Lz4),
        CompressionCodec::ZSTD if lane.device().has_nvcomp() => Some(Codec::Nvcomp(NvcompFormat::Zstd)),
        CompressionCodec::GZIP if lane.device().has_nvcomp() => Some(Codec::Nvcomp(NvcompFormat::Gzip)),
        _ => None,
    }
}

fn unpack_and_send(
    lane: &mut Lane,
    file: &ParquetFile,
    chunk: ChunkId,
    page: &LoadedPage<Bytes>,
    tag: u32,
    stats: &mut Stats,
) -> Result<PageTask, Stop> {
    let (codec, leaf) = (file.footer.chunk(chunk).compression_codec(), file.footer.leaf(chunk.leaf));
    let Unpacked { header, body } =
        Unpacked::new(page, codec, leaf).map_err(|error| file.locate(error.in_page(page.id), chunk))?;
    stats.pages_decompressed_host += u64::from(codec != CompressionCodec::UNCOMPRESSED && header.uses_codec());
    Ok(page_task(&header, leaf, lane.upload(&body)?, body.len() as u32, tag))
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
