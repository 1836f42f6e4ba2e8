//! Reads pages, and checks each one's header and checksum as its bytes pass. Encrypted pages are decrypted here.

use std::ops::Range;

use bytes::Bytes;
use pagescan_format::ids::{ByteRange, PageId};
use pagescan_format::limits;
use pagescan_format::page::header::{Encoding, PageHeader, PageKind};

use super::check::PageCheck;
use super::chunk::{Chunk, value_bytes};
use super::loaded::{Destination, Host, LoadedChunk, LoadedPage};
use crate::metadata::parquet_file::ParquetFile;
use crate::storage::coalesce::{Group, coalesce, gather};
use crate::storage::{Memory, OpenFile, ReadLimits, aligned_bytes};
use crate::{Error, Result, Stats};

pub struct PageLoader<'a> {
    file: &'a ParquetFile,
    open: OpenFile,
}

struct Wanted<'a> {
    /// The position of the chunk in the request.
    owner: usize,
    chunk: &'a Chunk,
    id: Option<PageId>,
    bytes: ByteRange,
}

/// A page of a group of reads, with its start in their buffer.
type Member<'a> = (&'a Wanted<'a>, usize, PageCheck);

fn places(members: &[Member<'_>]) -> Vec<Range<usize>> {
    members.iter().map(|(page, start, _)| *start..start + page.bytes.length as usize).collect()
}

impl<'a> PageLoader<'a> {
    pub(super) fn new(file: &'a ParquetFile, open: OpenFile) -> Self {
        Self { file, open }
    }

    /// Reads the given pages of each chunk, which are in order, and the dictionaries that they use.
    pub fn load<D: Destination>(
        &self,
        request: &[(&Chunk, Vec<PageId>)],
        destination: &mut D,
        stats: &mut Stats,
    ) -> Result<Vec<LoadedChunk<D::Data>>, D::Error> {
        let mut loaded: Vec<_> = request.iter().map(|_| LoadedChunk { dictionary: None, pages: Vec::new() }).collect();
        let dictionary = |owner: usize| {
            let chunk = request[owner].0;
            chunk.map.dictionary.map(|bytes| Wanted { owner, chunk, id: None, bytes })
        };

        // A chunk that has a dictionary starts by using it. For later pages, only their headers can tell.
        let mut wanted = Vec::new();
        for (owner, (chunk, pages)) in request.iter().enumerate() {
            wanted.extend(dictionary(owner).filter(|_| pages.first() == Some(&PageId(0))));
            let page = |&id: &PageId| Wanted { owner, chunk, id: Some(id), bytes: chunk.map.pages[id.index()].bytes };
            wanted.extend(pages.iter().map(page));
        }
        self.read(wanted, &mut loaded, destination, stats)?;

        let mut wanted = Vec::new();
        for (owner, chunk) in loaded.iter_mut().enumerate() {
            self.check_decoded_size(request[owner].0, &chunk.pages)?;
            match chunk.pages.iter().find(|page| page.header.encoding.uses_dictionary()) {
                None => chunk.dictionary = None,
                Some(_) if chunk.dictionary.is_some() => {}
                Some(page) => wanted.push(dictionary(owner).ok_or_else(|| {
                    let error = Error::damaged("the page uses a dictionary, and its chunk has none").in_page(page.id);
                    self.file.locate(error, request[owner].0.id)
                })?),
            }
        }
        self.read(wanted, &mut loaded, destination, stats)?;
        Ok(loaded)
    }

    /// The same for one chunk, without its dictionary.
    pub fn data_pages(&self, chunk: &Chunk, pages: &[PageId], stats: &mut Stats) -> Result<Vec<LoadedPage<Bytes>>> {
        let page = |&id: &PageId| Wanted { owner: 0, chunk, id: Some(id), bytes: chunk.map.pages[id.index()].bytes };
        let mut loaded = [LoadedChunk { dictionary: None, pages: Vec::new() }];
        self.read(pages.iter().map(page).collect(), &mut loaded, &mut Host, stats)?;
        Ok(std::mem::take(&mut loaded[0].pages))
    }

    fn read<D: Destination>(
        &self,
        all: Vec<Wanted<'_>>,
        loaded: &mut [LoadedChunk<D::Data>],
        destination: &mut D,
        stats: &mut Stats,
    ) -> Result<(), D::Error> {
        let mut wanted = Vec::with_capacity(all.len());
        for page in all {
            let Some(preloaded) = page.chunk.preloaded.as_ref().and_then(|preloaded| preloaded.get(page.id)) else {
                wanted.push(page);
                continue;
            };
            let stored = destination.receive(preloaded.stored.len(), 1, &mut |offset, piece| {
                piece.copy_from_slice(&preloaded.stored[offset..offset + piece.len()]);
                Ok(())
            })?;
            loaded[page.owner].add(LoadedPage { id: preloaded.id, header: preloaded.header.clone(), stored }, stats);
        }
        let locate = |page: &Wanted<'_>, error: Error| self.file.locate(error.in_page(page.id), page.chunk.id);
        for page in &wanted {
            let limit = || limits::check("the page's stored size", page.bytes.length, limits::PAGE_BYTES);
            self.open.check_range(page.bytes).and_then(|()| limit()).map_err(|error| locate(page, error))?;
        }
        wanted.sort_by_key(|page| page.bytes.offset);
        let ReadLimits { alignment, max_gap, max_bytes } = self.open.limits;
        let reads = coalesce(wanted.iter().map(|page| page.bytes), max_gap, max_bytes);
        for group in gather(reads, alignment, max_bytes) {
            let mut members = Vec::new();
            for (start, read) in &group.reads {
                let place = |page: &Wanted<'_>| start + (page.bytes.offset - read.bytes.offset) as usize;
                members
                    .extend(wanted[read.members.clone()].iter().map(|page| (page, place(page), PageCheck::default())));
            }
            let is_encrypted = |(page, ..): &Member<'_>| !matches!(self.file.cipher(page.chunk.id), Ok(None));
            let data = if self.file.is_encrypted() && members.iter().any(is_encrypted) {
                destination.adopt(self.read_and_decrypt(&group, &mut members, stats)?)?
            } else if let Some(pulled) = destination.pull(&self.open, &group, &places(&members), stats)? {
                let (data, checks) = pulled.map_err(|error| locate(members[0].0, error))?;
                for ((page, _, check), own) in members.iter_mut().zip(checks) {
                    *check = own.map_err(|error| locate(page, error))?;
                }
                data
            } else {
                destination.receive(group.bytes, alignment, &mut |offset, piece| {
                    self.open
                        .read(group.split(offset, piece), D::MEMORY, stats)
                        .map_err(|error| locate(members[0].0, error))?;
                    members.iter_mut().try_for_each(|(page, start, check)| {
                        let within = |at: usize| at.saturating_sub(offset).min(piece.len());
                        let own = &piece[within(*start)..within(*start + page.bytes.length as usize)];
                        if own.is_empty() { Ok(()) } else { check.feed(own).map_err(|error| locate(page, error)) }
                    })
                })?
            };
            for (page, start, check) in members {
                let header = check.finish().and_then(|header| self.check_header(page, header));
                let header = header.map_err(|error| locate(page, error))?;
                let stored = D::part(&data, start..start + header.stored_bytes() as usize);
                page.chunk.read.lock().extend(page.id);
                loaded[page.owner].add(LoadedPage { id: page.id, header, stored }, stats);
            }
        }
        Ok(())
    }

    /// A page can be authenticated only as a whole, so the group does not come in pieces.
    fn read_and_decrypt(&self, group: &Group, members: &mut [Member<'_>], stats: &mut Stats) -> Result<Bytes> {
        let locate = |page: &Wanted<'_>, error: Error| self.file.locate(error.in_page(page.id), page.chunk.id);
        aligned_bytes(group.bytes, self.open.limits.alignment, |buffer| {
            self.open.read(group.split(0, buffer), Memory::Host, stats).map_err(|error| locate(members[0].0, error))?;
            members.iter_mut().try_for_each(|(page, start, check)| {
                let own = &mut buffer[*start..*start + page.bytes.length as usize];
                let checked = match self.file.cipher(page.chunk.id)? {
                    Some(cipher) => cipher.open_page(page.id, own).map(|header| *check = PageCheck::passed(header)),
                    None => check.feed(own),
                };
                checked.map_err(|error| locate(page, error))
            })
        })
    }

    /// A few bytes can stand for any number of nulls or repeats.
    fn check_decoded_size<Data>(&self, chunk: &Chunk, pages: &[LoadedPage<Data>]) -> Result<()> {
        let (width, mut bytes) = (value_bytes(self.file.footer.leaf(chunk.id.leaf)), 0);
        pages.iter().try_for_each(|page| {
            bytes += u64::from(page.header.values) * width;
            let checked = limits::check("the decoded size of the pages so far", bytes, limits::DECODED_BYTES);
            checked.map_err(|error| self.file.locate(error.in_page(page.id), chunk.id))
        })
    }

    fn check_header(&self, page: &Wanted<'_>, header: PageHeader) -> Result<PageHeader> {
        limits::check("the page's uncompressed size", header.uncompressed_bytes.into(), limits::PAGE_BYTES)?;
        limits::check("the page's number of values", header.values.into(), limits::PAGE_VALUES)?;
        let Some(id) = page.id.filter(|_| !page.chunk.is_dictionary) else {
            if header.kind != PageKind::Dictionary {
                return Err(Error::damaged("another kind of page lies in its place"));
            }
            // Old writers name the codes' encoding here. The entries are PLAIN all the same.
            let encoding = if header.encoding.uses_dictionary() { Encoding::PLAIN } else { header.encoding };
            return Ok(PageHeader { encoding, ..header });
        };
        let rows = page.chunk.map.rows_of(id);
        let repeated = self.file.footer.leaf(page.chunk.id.leaf).max_rep_level() > 0;
        if !header.is_data() {
            return Err(Error::damaged("the offset index points to something that is not a data page"));
        }
        if !repeated && u64::from(header.values) != rows.end - rows.start {
            let (held, indexed) = (header.values, rows.end - rows.start);
            return Err(Error::damaged(format!("the page has {held} rows, and the offset index says {indexed}")));
        }
        if header.bare_level_bytes() > header.compressed_bytes.min(header.uncompressed_bytes) {
            return Err(Error::damaged("the levels are longer than the page"));
        }
        Ok(header)
    }
}
