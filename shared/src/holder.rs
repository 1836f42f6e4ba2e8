//! A worker as others see it, whether it is in this process or across the network.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::ids::ChunkId;
use crate::page_index::PageBounds;
use crate::page_map::PageMap;
use crate::rows::RowRanges;
use crate::sidecar::{FileToIndex, IndexStream, PageSummary, SidecarInfo};
use crate::stats::Stats;
use crate::value::Value;
use crate::work::{FileVersion, MapRequest, PageRequest, ScanEvent, ScanRequest};
use crate::{Error, Result};

/// An answer, and what was read to give it.
pub type Costed<T> = (T, Stats);

pub type ScanStream = BoxStream<'static, Result<ScanEvent>>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    /// How many leading bytes of each path the location spelt out. Folders after them may be partitions.
    pub prefix: usize,
    /// Sorted by path.
    pub files: Vec<FileVersion>,
    /// By position in `files`, for those that have one.
    pub sidecars: Vec<(usize, SidecarInfo)>,
    /// The other files there, each with why its footer could not be read.
    pub unreadable: Vec<(Arc<str>, Error)>,
    /// By position in `files`, for those that [`Holder::examine`] has read.
    pub digests: Vec<(usize, u64)>,
    /// The id of the data folder, in a cluster. Another worker may have taken over an address.
    pub node: Option<String>,
    /// It differs each time that the worker starts.
    pub run: u64,
}

impl Listing {
    /// Of all its files, sorted.
    pub fn paths(&self) -> Arc<[Arc<str>]> {
        let readable = self.files.iter().map(|file| &file.path);
        let mut paths: Vec<_> = readable.chain(self.unreadable.iter().map(|(path, _)| path)).cloned().collect();
        paths.sort();
        paths.into()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexRequest {
    pub file: FileVersion,
    pub chunk: ChunkId,
    /// Whether the column index is wanted as well as the offset index.
    pub bounds: bool,
}

/// With an entry for every page of a chunk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ChunkBounds {
    /// By the file's writer, in its column index.
    Stated(Vec<PageBounds>),
    /// For a sidecar.
    Measured(Vec<PageSummary>),
}

/// A chunk's page index, from its file or its sidecar.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChunkIndex {
    pub map: PageMap,
    pub bounds: Option<ChunkBounds>,
    /// The pages with the greatest lower and the least upper bound, once pruning has looked for them.
    #[serde(skip)]
    pub tightest: OnceLock<Option<[usize; 2]>>,
}

impl ChunkIndex {
    pub fn memory_bytes(&self) -> usize {
        let length = |bound: &Option<Value>| if let Some(Value::Bytes(bytes)) = bound { bytes.len() } else { 0 };
        let bounds = match &self.bounds {
            None => 0,
            Some(ChunkBounds::Stated(pages)) => {
                pages.iter().map(|page| size_of_val(page) + page.min.len() + page.max.len()).sum()
            }
            Some(ChunkBounds::Measured(pages)) => {
                pages.iter().map(|page| size_of_val(page) + length(&page.min) + length(&page.max)).sum()
            }
        };
        size_of::<Self>() + size_of_val(self.map.pages.as_slice()) + bounds
    }
}

/// Each has its own way to hash a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FilterKind {
    /// The file's own, for a whole chunk.
    Bloom,
    /// A sidecar's, for each page.
    Membership,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Probe {
    pub file: FileVersion,
    pub chunk: ChunkId,
    pub filter: FilterKind,
    pub hashes: Vec<u64>,
}

#[async_trait]
pub trait Holder: Debug + Send + Sync {
    /// The worker's Flight URL, if it has one.
    fn url(&self) -> Option<&str>;

    /// The id of its data folder, if it belongs to a cluster.
    async fn node(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn condition(&self) -> Result<Condition> {
        Ok(Condition::default())
    }

    /// The files that a path, folder or glob names right now. Empty if there are none.
    async fn list(&self, location: &str) -> Result<Costed<Listing>>;

    /// A digest of all the bytes of each file. With `decode`, a file with a page that does not decode is an error.
    async fn examine(&self, _files: Vec<FileVersion>, _decode: bool) -> Result<Vec<Result<u64>>> {
        Err(Error::unsupported("this worker cannot compare its files with others'"))
    }

    async fn footers(&self, files: Vec<FileVersion>) -> Result<Costed<Vec<Bytes>>>;

    /// `None` for a chunk without a usable offset index or sidecar.
    async fn indexes(&self, requests: Vec<IndexRequest>) -> Result<Costed<Vec<Option<ChunkIndex>>>>;

    /// For each hash, the rows of its chunk that may hold it. Without a usable filter, that is all of them.
    async fn probe(&self, probes: Vec<Probe>) -> Result<Costed<Vec<Vec<RowRanges>>>>;

    /// Writes sidecars for files of this location, and removes those whose files have gone from it. Dropping the
    /// stream stops the work, and keeps the sidecars that are finished.
    fn index_files(&self, _location: String, _files: Vec<FileToIndex>) -> IndexStream {
        stream::iter([Err(Error::unsupported("this worker writes no indexes"))]).boxed()
    }

    /// As JSON.
    async fn page_map(&self, request: MapRequest) -> Result<Bytes>;

    /// Dropping the stream stops the work.
    fn scan(&self, request: ScanRequest) -> ScanStream;

    async fn read_pages(&self, request: PageRequest) -> Result<(SchemaRef, ScanStream)>;
}
