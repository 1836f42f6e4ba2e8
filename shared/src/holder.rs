//! A worker as others see it, whether it is in this process or across the network.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::ids::ChunkId;
use crate::page_index::PageBounds;
use crate::page_map::PageMap;
use crate::stats::Stats;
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
    /// The other files there, each with why its footer could not be read.
    pub unreadable: Vec<(Arc<str>, Error)>,
    /// The id of the data folder, in a cluster. Another worker may have taken over an address.
    pub node: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IndexRequest {
    pub file: FileVersion,
    pub chunk: ChunkId,
    /// Whether the column index is wanted as well as the offset index.
    pub bounds: bool,
}

/// A chunk's page index. `bounds`, if present, has an entry for every page of `map`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChunkIndex {
    pub map: PageMap,
    pub bounds: Option<Vec<PageBounds>>,
    /// The pages with the greatest lower and the least upper bound, once pruning has looked for them.
    #[serde(skip)]
    pub tightest: OnceLock<Option<[usize; 2]>>,
}

impl ChunkIndex {
    pub fn memory_bytes(&self) -> usize {
        let bounds = self.bounds.iter().flatten().map(|page| size_of_val(page) + page.min.len() + page.max.len());
        size_of::<Self>() + size_of_val(self.map.pages.as_slice()) + bounds.sum::<usize>()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BloomProbe {
    pub file: FileVersion,
    pub chunk: ChunkId,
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

    async fn footers(&self, files: Vec<FileVersion>) -> Result<Costed<Vec<Bytes>>>;

    /// `None` for a chunk without a usable offset index.
    async fn indexes(&self, requests: Vec<IndexRequest>) -> Result<Costed<Vec<Option<ChunkIndex>>>>;

    /// For each hash, whether its chunk may hold it. A filter that cannot be used may hold anything.
    async fn probe(&self, probes: Vec<BloomProbe>) -> Result<Costed<Vec<Vec<bool>>>>;

    /// As JSON.
    async fn page_map(&self, request: MapRequest) -> Result<Bytes>;

    /// Dropping the stream stops the work.
    fn scan(&self, request: ScanRequest) -> ScanStream;

    async fn read_pages(&self, request: PageRequest) -> Result<(SchemaRef, ScanStream)>;
}
