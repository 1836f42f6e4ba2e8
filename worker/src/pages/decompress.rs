//! A page's bytes on the host: decompressed, told apart into levels and values, and validated. It does no I/O.

use bytes::Bytes;
use pagescan_format::page::header::{Encoding, PageHeader, PageKind};
use parquet::basic::{CompressionCodec, Type as Physical};
use parquet::schema::types::ColumnDescriptor;

use super::codec;
use super::loaded::LoadedPage;
use super::validate::levels::{self, RowStarts, run_header};
use super::validate::{delta, int96};
use crate::{Error, Result};

/// A page without compression, whose levels are in the hybrid encoding whatever its header says.
pub struct DecompressedPage {
    pub header: PageHeader,
    pub body: Bytes,
}

/// Repetition levels, definition levels and values.
type Parts<'a> = (&'a [u8], &'a [u8], &'a [u8]);

/// Whether a page has levels in an encoding that only [`DecompressedPage::new`] reads.
pub fn has_old_levels(header: &PageHeader, leaf: &ColumnDescriptor) -> bool {
    let PageKind::DataV1 { repetition_encoding, definition_encoding } = header.kind else { return false };
    (leaf.max_rep_level() > 0 && repetition_encoding != Encoding::RLE)
        || (leaf.max_def_level() > 0 && definition_encoding != Encoding::RLE)
}

impl DecompressedPage {
    pub fn new(page: &LoadedPage<Bytes>, codec: CompressionCodec, leaf: &ColumnDescriptor) -> Result<Self> {
        let (header, mut body) = (page.header.clone(), page.stored.slice(page.header.header_bytes as usize..));
        if codec != CompressionCodec::UNCOMPRESSED && header.uses_codec() {
            // The loader has checked that the levels lie within the page.
            let (levels, stream) = body.split_at(header.bare_level_bytes() as usize);
            body = match header.uncompressed_bytes as usize - levels.len() {
                0 => body.slice(..levels.len()),
                bytes => codec::decompress(codec, levels, stream, bytes)?.into(),
            };
        }
        if let PageKind::DataV1 { repetition_encoding, definition_encoding } = header.kind
            && has_old_levels(&header, leaf)
        {
            let (mut rest, mut renewed) = (body.as_ref(), Vec::new());
            for (max, encoding) in
                [(leaf.max_rep_level(), repetition_encoding), (leaf.max_def_level(), definition_encoding)]
            {
                if max > 0 {
                    let hybrid = levels::take_as_hybrid(&mut rest, encoding, max, header.values)?;
                    renewed.extend((hybrid.len() as u32).to_le_bytes().into_iter().chain(hybrid));
                }
            }
            body = [&renewed, rest].concat().into();
        }
        Ok(Self { header, body })
    }

    fn parts(&self, leaf: &ColumnDescriptor) -> Result<Parts<'_>> {
        let mut rest = self.body.as_ref();
        match self.header.kind {
            PageKind::DataV1 { .. } => {
                let mut take = |max: i16| if max > 0 { levels::take_prefixed(&mut rest) } else { Ok(&[][..]) };
                Ok((take(leaf.max_rep_level())?, take(leaf.max_def_level())?, rest))
            }
            PageKind::DataV2 { repetition_bytes, definition_bytes, .. } => {
                let (repetitions, rest) = rest.split_at(repetition_bytes as usize);
                let (definitions, values) = rest.split_at(definition_bytes as usize);
                Ok((repetitions, definitions, values))
            }
            PageKind::Dictionary | PageKind::Other => Ok((&[], &[], rest)),
        }
    }

    /// The encoded values of a page outside lists. `None` if it has a null, whatever its statistics say.
    pub fn values_without_nulls(&self, leaf: &ColumnDescriptor) -> Option<&[u8]> {
        let (_, definitions, values) = self.parts(leaf).ok()?;
        levels::are_all_greatest(definitions, leaf.max_def_level(), self.header.values).then_some(values)
    }

    /// Among the first `most` levels of a list's page.
    pub fn row_starts(&self, leaf: &ColumnDescriptor, most: u32) -> Result<RowStarts> {
        levels::row_starts(self.parts(leaf)?.0, leaf.max_rep_level(), self.header.values.min(most))
    }

    /// Refuses what the `parquet` crate would take on trust, and rewrites valid values that it cannot read.
    pub fn validated(mut self, leaf: &ColumnDescriptor, floors: &[u32], int96_as_nanoseconds: bool) -> Result<Self> {
        let ((repetitions, definitions, values), count) = (self.parts(leaf)?, self.header.values);
        if self.header.is_data() {
            levels::check(repetitions, leaf.max_rep_level(), count)?;
            levels::check(definitions, leaf.max_def_level(), count)?;
            if leaf.max_rep_level() > 0 {
                levels::check_together(repetitions, definitions, floors, leaf.max_def_level(), count)?;
            }
        } else if !has_room_for_entries(count, values.len(), leaf) {
            return Err(Error::damaged("the page holds fewer values than it claims"));
        }
        match self.header.encoding {
            // A page of nulls may lack even the start of its encoding.
            _ if values.is_empty() => self.header.encoding = Encoding::PLAIN,
            // Codes of no bits need no runs.
            encoding if encoding.uses_dictionary() && values == [0] => {
                self.body = [self.body.as_ref(), &run_header(u64::from(count) << 1)].concat().into();
            }
            Encoding::PLAIN if int96_as_nanoseconds => int96::check(values)?,
            Encoding::DELTA_BINARY_PACKED
                if delta::is_wide(values, count)? && leaf.physical_type() == Physical::INT32 =>
            {
                let mut plain = self.body[..self.body.len() - values.len()].to_vec();
                delta::decode(values, count, |value| plain.extend((value as u32).to_le_bytes()))?;
                (self.body, self.header.encoding) = (plain.into(), Encoding::PLAIN);
            }
            Encoding::DELTA_LENGTH_BYTE_ARRAY => _ = delta::is_wide(values, count)?,
            Encoding::DELTA_BYTE_ARRAY => delta::check_prefixed(values, count)?,
            _ => {}
        }
        Ok(self)
    }
}

/// Whether a dictionary of this size could hold this many entries.
pub fn has_room_for_entries(entries: u32, bytes: usize, leaf: &ColumnDescriptor) -> bool {
    let least_bits = match leaf.physical_type() {
        Physical::BOOLEAN => 1,
        Physical::FIXED_LEN_BYTE_ARRAY => 8 * leaf.type_length().max(0) as u64,
        _ => 32,
    };
    u64::from(entries) * least_bits <= 8 * bytes as u64
}
