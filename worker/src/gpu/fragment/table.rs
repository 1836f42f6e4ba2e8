//! A stage's result, in the GPU's memory.

use std::sync::Arc;

use pagescan_kernels::Lane;
use pagescan_kernels::abi::{JoinIndex, KeyColumn, KeyedRows, Part, Ptr};

use super::layout::Layout;
use crate::gpu::heap::Block;
use crate::gpu::stop::Stop;

pub struct Table {
    pub layout: Arc<Layout>,
    pub rows: Block,
    pub count: u32,
    /// The text that its stage has copied. Later tables point into it too.
    pub text: Option<Arc<Block>>,
    /// The keys that it has.
    pub part: Part,
    pub index: Option<Index>,
}

pub struct Index {
    pub on_device: JoinIndex,
    /// For each key that is an integer of one word, its least and greatest value.
    pub ranges: Vec<Option<[i64; 2]>>,
    pub _memory: [Block; 2],
}

impl Table {
    pub fn row(&self, at: u32) -> Ptr {
        self.rows.address().plus(at as usize * self.layout.row_bytes())
    }

    pub fn keyed(&self, lane: &mut Lane, keys: &[KeyColumn]) -> Result<KeyedRows, Stop> {
        Ok(KeyedRows {
            rows: self.rows.address(),
            keys: lane.upload(keys)?,
            count: self.count,
            words: self.layout.words() as u32,
            key_count: keys.len() as u32,
            nulls_match: 0,
        })
    }
}
