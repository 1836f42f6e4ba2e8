//! A chunk's pages with their bounds, whether the file's writer or a sidecar gives them.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::index::PageBounds;
use super::map::PageMap;
use crate::value::Value;

/// What decoding a page showed, in terms of the file's own type. Bounds leave NaN out, and `None` is no bound.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageSummary {
    pub min: Option<Value>,
    pub max: Option<Value>,
    pub nulls: u64,
    pub nans: u64,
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
