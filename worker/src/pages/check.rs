//! Parses a page's header and verifies its checksum, from bytes that come in pieces.

use pagescan_format::page::header::PageHeader;

use crate::{Error, Result};

/// Follows one page's bytes.
#[derive(Default)]
pub struct PageCheck {
    /// The bytes so far, while they are not yet a whole header.
    partial: Vec<u8>,
    header: Option<PageHeader>,
    body_left: usize,
    crc: crc32fast::Hasher,
}

impl PageCheck {
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<()> {
        if self.header.is_none() {
            let earlier = self.partial.len();
            self.header = if earlier == 0 { PageHeader::parse(bytes)? } else { None };
            if self.header.is_none() {
                self.partial.extend_from_slice(bytes);
                self.header = PageHeader::parse(&self.partial)?;
            }
            let Some(header) = &self.header else { return Ok(()) };
            self.body_left = header.compressed_bytes as usize;
            bytes = &bytes[header.header_bytes as usize - earlier..];
        }
        let body = &bytes[..bytes.len().min(self.body_left)];
        self.body_left -= body.len();
        if self.header.as_ref().is_some_and(|header| header.crc.is_some()) {
            self.crc.update(body);
        }
        Ok(())
    }

    /// For a page that decrypting has checked already.
    pub fn passed(header: PageHeader) -> Self {
        Self { header: Some(PageHeader { crc: None, ..header }), ..Self::default() }
    }

    /// For a page of this many bytes that the host has not seen, with the checksum of its body if its header has one.
    pub fn elsewhere(header: Option<PageHeader>, bytes: usize, crc: u32) -> Self {
        let body_left = header.as_ref().map_or(0, |header| (header.stored_bytes() as usize).saturating_sub(bytes));
        Self { header, body_left, crc: crc32fast::Hasher::new_with_initial(crc), partial: Vec::new() }
    }

    pub fn finish(self) -> Result<PageHeader> {
        match self.header {
            None => Err(Error::damaged("the page header is cut short")),
            Some(_) if self.body_left > 0 => Err(Error::damaged("the page is longer than the offset index says")),
            Some(PageHeader { crc: Some(crc), .. }) if crc != self.crc.finalize() => {
                Err(Error::damaged("the page does not match its checksum"))
            }
            Some(header) => Ok(header),
        }
    }
}
