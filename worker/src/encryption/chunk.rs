//! Decrypts the parts of one column chunk. Each is a module: its length in four bytes, a nonce, the ciphertext and a
//! tag. The tag also covers the module's file, kind and place, so no module passes for another.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pagescan_format::ids::PageId;
use pagescan_format::page::header::{PageHeader, PageKind};

use super::aes::Key;
use crate::{Error, Result};

const LENGTH_BYTES: usize = 4;

/// A page without an id is the dictionary.
#[derive(Clone, Copy)]
pub enum Module {
    Metadata,
    Body(Option<PageId>),
    Header(Option<PageId>),
    ColumnIndex,
    OffsetIndex,
    BloomHeader,
    BloomBits,
}

impl Module {
    /// Its type's number in the format, and the page's if the AAD has that.
    fn numbers(self) -> (u8, Option<PageId>) {
        match self {
            Self::Metadata => (1, None),
            Self::Body(page) => (if page.is_some() { 2 } else { 3 }, page),
            Self::Header(page) => (if page.is_some() { 4 } else { 5 }, page),
            Self::ColumnIndex => (6, None),
            Self::OffsetIndex => (7, None),
            Self::BloomHeader => (8, None),
            Self::BloomBits => (9, None),
        }
    }

    fn not_authentic(self) -> Error {
        Error::damaged(format!("the encrypted {self} fails authentication, so it was altered or moved"))
    }
}

impl fmt::Display for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Metadata => "column metadata",
            Self::Body(_) => "page",
            Self::Header(_) => "page header",
            Self::ColumnIndex => "column index",
            Self::OffsetIndex => "offset index",
            Self::BloomHeader | Self::BloomBits => "bloom filter",
        })
    }
}

/// The whole size that the module at the start of `bytes` claims. `None` if they are too few to tell.
pub fn stored_length(bytes: &[u8]) -> Option<u64> {
    Some(LENGTH_BYTES as u64 + u64::from(u32::from_le_bytes(*bytes.first_chunk()?)))
}

/// What follows the length of the module at the start of `bytes`, if all of it is there.
pub(super) fn content(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(LENGTH_BYTES..stored_length(bytes)? as usize)
}

#[derive(Debug)]
pub struct ChunkCipher {
    pub(super) key: Key,
    /// The AAD prefix and the file's id.
    pub(super) file_aad: Arc<[u8]>,
    /// Of the row group and the leaf.
    pub(super) ordinals: [u32; 2],
    pub(super) uses_ctr: bool,
}

impl ChunkCipher {
    fn aad(&self, module: Module) -> Result<Vec<u8>> {
        let (kind, page) = module.numbers();
        let mut aad = [&self.file_aad[..], &[kind]].concat();
        for ordinal in self.ordinals.into_iter().chain(page.map(u32::from)) {
            let too_many =
                |_| Error::damaged("an encrypted file has at most 32768 row groups, columns or pages in a chunk");
            aad.extend(i16::try_from(ordinal).map_err(too_many)?.to_le_bytes());
        }
        Ok(aad)
    }

    /// The plaintext of the module at the start of `stored`.
    pub fn open(&self, module: Module, stored: &[u8]) -> Result<Bytes> {
        let aad = self.aad(module)?;
        let plain = content(stored).and_then(|sealed| self.key.open(&aad, sealed));
        plain.map(Bytes::from).ok_or_else(|| module.not_authentic())
    }

    /// The header at the start of `stored`, with the sizes that it and its body have in the file. `None` means that
    /// it is longer than those bytes. A chunk's first header may turn out to be its dictionary's.
    pub fn header(&self, page: Option<PageId>, stored: &[u8]) -> Result<Option<PageHeader>> {
        let Some(sealed) = content(stored) else { return Ok(None) };
        let plain = match self.open(Module::Header(page), stored) {
            Err(_) if page == Some(PageId(0)) => self.open(Module::Header(None), stored),
            plain => plain,
        };
        let header = PageHeader::parse(&plain?)?.ok_or_else(|| Error::damaged("the page header is cut short"))?;
        Ok(Some(PageHeader { header_bytes: (LENGTH_BYTES + sealed.len()) as u32, ..header }))
    }

    /// Decrypts a whole page in place. By the header that is returned, `stored` is then a plain page.
    pub fn open_page(&self, page: Option<PageId>, stored: &mut [u8]) -> Result<PageHeader> {
        let header = self.header(page, stored)?.ok_or_else(|| Module::Header(page).not_authentic())?;
        let body = stored.get_mut(header.header_bytes as usize..header.stored_bytes() as usize);
        let body = body.ok_or_else(|| Error::damaged("the page is longer than the offset index says"))?;
        if self.uses_ctr && header.crc.is_some_and(|crc| crc != crc32fast::hash(body)) {
            return Err(Error::damaged("the page does not match its checksum"));
        }
        let module = Module::Body(page.filter(|_| header.kind != PageKind::Dictionary));
        let plain = self.open_body(&self.aad(module)?, body, header.bare_level_bytes() as usize);
        let plain = plain.ok_or_else(|| module.not_authentic())?;
        let header_bytes = header.header_bytes + plain.start as u32;
        Ok(PageHeader { header_bytes, compressed_bytes: plain.len() as u32, ..header })
    }

    /// Says where in `body` the plaintext is. parquet-java leaves a V2 page's `levels` unencrypted, in front.
    fn open_body(&self, aad: &[u8], body: &mut [u8], levels: usize) -> Option<Range<usize>> {
        let is_one_module = |bytes: &[u8]| stored_length(bytes) == Some(bytes.len() as u64);
        let clear = [0, levels].into_iter().find(|&at| body.get(at..).is_some_and(is_one_module))?;
        let sealed = &mut body[clear + LENGTH_BYTES..];
        let plain =
            if self.uses_ctr { self.key.open_ctr_in_place(sealed) } else { self.key.open_in_place(aad, sealed) }?;
        let start = LENGTH_BYTES + plain.start;
        body.copy_within(..clear, start);
        Some(start..start + clear + plain.len())
    }
}
