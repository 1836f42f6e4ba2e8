//! Pages as they are stored, once they are in memory, and the kinds of memory that they can be in.

use std::ops::Range;

use bytes::Bytes;
use pagescan_format::ids::PageId;
use pagescan_format::page::header::PageHeader;

use super::check::PageCheck;
use crate::storage::coalesce::Group;
use crate::storage::{Memory, OpenFile, aligned_bytes};
use crate::{Error, Result, Stats};

/// A group of reads, and the check of each of its pages.
pub type Pulled<Data> = Result<(Data, Vec<Result<PageCheck>>)>;

/// Memory that reads land in.
pub trait Destination {
    type Data;
    type Error: From<Error>;
    const MEMORY: Memory;

    /// Takes `bytes` bytes from `fill`, which gets consecutive pieces and the offset of each. Their addresses
    /// and offsets are multiples of `alignment`.
    fn receive(
        &mut self,
        bytes: usize,
        alignment: usize,
        fill: &mut dyn FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self::Data, Self::Error>;

    /// Reads the group with no help from the host's memory, if it can. `pages` are their places in its buffer.
    fn pull(
        &mut self,
        _file: &OpenFile,
        _group: &Group,
        _pages: &[Range<usize>],
        _stats: &mut Stats,
    ) -> Result<Option<Pulled<Self::Data>>, Self::Error> {
        Ok(None)
    }

    /// Takes bytes that are in host memory already.
    fn adopt(&mut self, bytes: Bytes) -> Result<Self::Data, Self::Error>;

    fn part(data: &Self::Data, range: Range<usize>) -> Self::Data;
}

pub struct Host;

impl Destination for Host {
    type Data = Bytes;
    type Error = Error;
    const MEMORY: Memory = Memory::Host;

    fn receive(
        &mut self,
        bytes: usize,
        alignment: usize,
        fill: &mut dyn FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Bytes> {
        aligned_bytes(bytes, alignment, |data| fill(0, data))
    }

    fn adopt(&mut self, bytes: Bytes) -> Result<Bytes> {
        Ok(bytes)
    }

    fn part(data: &Bytes, range: Range<usize>) -> Bytes {
        data.slice(range)
    }
}

#[derive(Clone)]
pub struct LoadedPage<Data> {
    /// `None` for the dictionary.
    pub id: Option<PageId>,
    pub header: PageHeader,
    /// The header and the body, as stored but for encryption.
    pub stored: Data,
}

#[derive(Clone)]
pub struct LoadedChunk<Data> {
    /// Present exactly if one of the pages uses it.
    pub dictionary: Option<LoadedPage<Data>>,
    pub pages: Vec<LoadedPage<Data>>,
}

impl<Data> LoadedChunk<Data> {
    pub(super) fn get(&self, id: Option<PageId>) -> Option<&LoadedPage<Data>> {
        match id {
            None => self.dictionary.as_ref(),
            Some(_) => self.pages.binary_search_by_key(&id, |page| page.id).ok().map(|at| &self.pages[at]),
        }
    }

    pub(super) fn add(&mut self, page: LoadedPage<Data>, stats: &mut Stats) {
        stats.bytes_needed += page.header.stored_bytes();
        if page.id.is_some() {
            stats.pages_read += 1;
            self.pages.push(page);
        } else {
            stats.dictionaries_read += 1;
            self.dictionary = Some(page);
        }
    }
}
