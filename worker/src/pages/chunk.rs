//! A column chunk as one scan sees it: where its pages lie, and which of them the scan has read.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use pagescan_error::id_choices;
use pagescan_format::ids::{ChunkId, PageId};
use pagescan_format::page::map::PageMap;
use parking_lot::Mutex;
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use super::loaded::LoadedChunk;
use crate::metadata::cache::Located;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Chunk {
    pub id: ChunkId,
    pub map: Arc<PageMap>,
    /// Where to leave a better map for later queries, once a list's levels have given its pages' rows.
    pub numbered_map: Arc<OnceLock<Arc<PageMap>>>,
    /// Whether the map's only page is really the dictionary, whose entries are to be read as rows.
    pub is_dictionary: bool,
    /// Pages that have been read already. The map then numbers its rows in a way of its own.
    pub preloaded: Option<Arc<LoadedChunk<Bytes>>>,
    /// Pages that have come from the file, and have yet to be reported.
    pub read: Arc<Mutex<Vec<PageId>>>,
}

impl Chunk {
    pub fn new(id: ChunkId, Located { map, numbered_map }: Located) -> Self {
        Self { id, map, numbered_map, is_dictionary: false, preloaded: None, read: Arc::default() }
    }

    /// With a map that is not the cache's.
    pub fn with_map(id: ChunkId, map: PageMap) -> Self {
        Self::new(id, Located { map: Arc::new(map), numbered_map: Arc::default() })
    }

    /// The same pages, without a claim about their rows.
    pub fn unnumbered(&self) -> Self {
        Self { map: Arc::new(PageMap { numbered: false, ..PageMap::clone(&self.map) }), ..self.clone() }
    }

    pub fn check_ids(&self, pages: &[PageId]) -> Result<()> {
        let count = self.map.pages.len();
        match pages.iter().find(|page| page.index() >= count) {
            Some(page) => Err(Error::invalid(format!("no page {page}; {}", id_choices(count)))),
            None => Ok(()),
        }
    }
}

/// About what a value of this leaf takes when decoded, without the bytes of a string.
pub fn value_bytes(leaf: &ColumnDescriptor) -> u64 {
    match leaf.physical_type() {
        Physical::BOOLEAN | Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::INT96 | Physical::DOUBLE => 8,
        Physical::BYTE_ARRAY => 16,
        Physical::FIXED_LEN_BYTE_ARRAY => leaf.type_length().max(4) as u64,
    }
}
