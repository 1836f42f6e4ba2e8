//! Page headers, which the `parquet` crate parses only in private.

use std::fmt;

use bytes::Bytes;
use pagescan_error::Result;

use crate::thrift::{Fault, Parsed, Reader, Wire};

/// An encoding by its number in the format, which may be one that pagescan has never heard of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Encoding(pub u32);

impl Encoding {
    pub const PLAIN: Self = Self(0);
    pub const PLAIN_DICTIONARY: Self = Self(2);
    pub const RLE: Self = Self(3);
    pub const BIT_PACKED: Self = Self(4);
    pub const DELTA_BINARY_PACKED: Self = Self(5);
    pub const DELTA_LENGTH_BYTE_ARRAY: Self = Self(6);
    pub const DELTA_BYTE_ARRAY: Self = Self(7);
    pub const RLE_DICTIONARY: Self = Self(8);
    pub const BYTE_STREAM_SPLIT: Self = Self(9);

    pub fn uses_dictionary(self) -> bool {
        self == Self::PLAIN_DICTIONARY || self == Self::RLE_DICTIONARY
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.0 {
            0 => "PLAIN",
            2 => "PLAIN_DICTIONARY",
            3 => "RLE",
            4 => "BIT_PACKED",
            5 => "DELTA_BINARY_PACKED",
            6 => "DELTA_LENGTH_BYTE_ARRAY",
            7 => "DELTA_BYTE_ARRAY",
            8 => "RLE_DICTIONARY",
            9 => "BYTE_STREAM_SPLIT",
            other => return write!(out, "encoding {other}"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Dictionary,
    /// Levels and values are compressed together.
    DataV1 {
        definition_encoding: Encoding,
        repetition_encoding: Encoding,
    },
    /// Repetition levels, then definition levels, both uncompressed, then the values.
    DataV2 {
        rows: u32,
        repetition_bytes: u32,
        definition_bytes: u32,
        compressed: bool,
    },
    /// An index page, which readers skip.
    Other,
}

/// The statistics that some writers put in a data page's header.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HeaderStatistics {
    pub min: Option<Bytes>,
    pub max: Option<Bytes>,
    pub nulls: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageHeader {
    pub kind: PageKind,
    pub header_bytes: u32,
    pub compressed_bytes: u32,
    pub uncompressed_bytes: u32,
    /// Levels in a data page (so nulls count), entries in a dictionary.
    pub values: u32,
    pub encoding: Encoding,
    pub crc: Option<u32>,
    pub statistics: HeaderStatistics,
}

impl PageHeader {
    /// Parses the header at the start of `bytes`. `None` means that it is longer than they are.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        match parse_header(bytes) {
            Ok(header) => Ok(Some(header)),
            Err(Fault::Truncated) => Ok(None),
            Err(fault) => Err(fault.in_structure("page header")),
        }
    }

    pub fn stored_bytes(&self) -> u64 {
        u64::from(self.header_bytes) + u64::from(self.compressed_bytes)
    }

    /// How many of the body's bytes are levels that are never compressed.
    pub fn bare_level_bytes(&self) -> u32 {
        match self.kind {
            PageKind::DataV2 { repetition_bytes, definition_bytes, .. } => repetition_bytes + definition_bytes,
            _ => 0,
        }
    }

    /// Whether the rest of the body is in its chunk's codec.
    pub fn uses_codec(&self) -> bool {
        !matches!(self.kind, PageKind::DataV2 { compressed: false, .. })
    }

    pub fn is_data(&self) -> bool {
        matches!(self.kind, PageKind::DataV1 { .. } | PageKind::DataV2 { .. })
    }
}

/// The part of a header that depends on the page's type. Its numbers are kept by field id.
#[derive(Default)]
struct Particulars {
    numbers: [Option<u32>; 7],
    uncompressed_values: bool,
    statistics: HeaderStatistics,
}

impl Particulars {
    fn number(&self, id: usize) -> Parsed<u32> {
        self.numbers[id].ok_or(MISSING)
    }
}

const MISSING: Fault = Fault::Malformed("a required field missing");

fn parse_header(bytes: &[u8]) -> Parsed<PageHeader> {
    let mut reader = Reader::new(bytes);
    let (mut page_type, mut uncompressed, mut compressed, mut crc) = (None, None, None, None);
    let (mut v1, mut dictionary, mut v2) = (None, None, None);
    reader.fields(|reader, id, wire| {
        match (id, wire) {
            (1, Wire::Int) => page_type = Some(reader.count()?),
            (2, Wire::Int) => uncompressed = Some(reader.count()?),
            (3, Wire::Int) => compressed = Some(reader.count()?),
            (4, Wire::Int) => crc = Some(reader.int()? as u32),
            (5, Wire::Struct) => v1 = Some(parse_particulars(reader, Some(5))?),
            (7, Wire::Struct) => dictionary = Some(parse_particulars(reader, None)?),
            (8, Wire::Struct) => v2 = Some(parse_particulars(reader, Some(8))?),
            _ => reader.skip(wire)?,
        }
        Ok(())
    })?;
    let (kind, values, encoding, statistics) = match page_type.ok_or(MISSING)? {
        0 => {
            let page = v1.ok_or(MISSING)?;
            let kind = PageKind::DataV1 {
                definition_encoding: Encoding(page.number(3)?),
                repetition_encoding: Encoding(page.number(4)?),
            };
            (kind, page.number(1)?, page.number(2)?, page.statistics)
        }
        1 => (PageKind::Other, 0, 0, HeaderStatistics::default()),
        2 => {
            let page = dictionary.ok_or(MISSING)?;
            (PageKind::Dictionary, page.number(1)?, page.number(2)?, page.statistics)
        }
        3 => {
            let page = v2.ok_or(MISSING)?;
            let kind = PageKind::DataV2 {
                rows: page.number(3)?,
                definition_bytes: page.number(5)?,
                repetition_bytes: page.number(6)?,
                compressed: !page.uncompressed_values,
            };
            (kind, page.number(1)?, page.number(4)?, page.statistics)
        }
        _ => return Err(Fault::Malformed("an unknown page type")),
    };
    Ok(PageHeader {
        kind,
        header_bytes: (bytes.len() - reader.remaining()) as u32,
        compressed_bytes: compressed.ok_or(MISSING)?,
        uncompressed_bytes: uncompressed.ok_or(MISSING)?,
        values,
        encoding: Encoding(encoding),
        crc,
        statistics,
    })
}

fn parse_particulars(reader: &mut Reader<'_>, statistics_id: Option<i64>) -> Parsed<Particulars> {
    let mut page = Particulars::default();
    reader.fields(|reader, id, wire| {
        match (id, wire) {
            (1..=6, Wire::Int) => page.numbers[id as usize] = Some(reader.count()?),
            (7, Wire::Bool(compressed)) => page.uncompressed_values = !compressed,
            (_, Wire::Struct) if Some(id) == statistics_id => page.statistics = parse_statistics(reader)?,
            _ => reader.skip(wire)?,
        }
        Ok(())
    })?;
    Ok(page)
}

fn parse_statistics(reader: &mut Reader<'_>) -> Parsed<HeaderStatistics> {
    let mut statistics = HeaderStatistics::default();
    reader.fields(|reader, id, wire| {
        match (id, wire) {
            (3, Wire::Int) => statistics.nulls = reader.int()?.try_into().ok(),
            (5, Wire::Binary) => statistics.max = Some(Bytes::copy_from_slice(reader.binary()?)),
            (6, Wire::Binary) => statistics.min = Some(Bytes::copy_from_slice(reader.binary()?)),
            _ => reader.skip(wire)?,
        }
        Ok(())
    })?;
    Ok(statistics)
}
