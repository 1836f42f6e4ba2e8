//! The stored form of a sidecar's parts. These types are the format, and so no other code's types stand in for them.

use arrow::datatypes::{DataType, TimeUnit};
use bytemuck::{Pod, Zeroable};
use pagescan_format::footer::Footer;
use pagescan_format::ids::{ByteRange, ChunkId, LeafId};
use pagescan_format::page::chunk::{ChunkBounds, ChunkIndex, PageSummary};
use pagescan_format::page::map::{PageLocation, PageMap};
use pagescan_format::types::Class;
use pagescan_format::value::Value;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub const MAGIC: [u8; 8] = *b"PAGESCAN";
/// Format 1 is the same, but for [`Origin`] and [`Entry::content`].
pub const VERSION: u32 = 2;
pub const SEAL_BYTES: u64 = 4;

/// What a copy of a data file has in common with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Outline {
    pub size: u64,
    pub footer_hash: u64,
    /// Seconds and nanoseconds.
    pub modified: [i64; 2],
}

/// What only the very file has, and only until anything about it is changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Origin {
    pub inode: u64,
    /// Seconds and nanoseconds.
    pub changed: [i64; 2],
}

/// An [`Origin`] follows, then a [`Leaf`] for each leaf, and then a seal over all three.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub magic: [u8; 8],
    pub version: u32,
    pub leaves: u32,
    pub row_groups: u64,
    pub file: Outline,
    /// See [`super::identity::sample`].
    pub sample: u64,
    /// Where the entries start. They end the sidecar.
    pub directory: u64,
    /// XXH64 of all that follows the head's seal.
    pub checksum: u64,
}

impl Head {
    pub fn is_format_1(&self) -> bool {
        self.version == 1
    }

    pub fn origin_bytes(&self) -> usize {
        if self.is_format_1() { 0 } else { size_of::<Origin>() }
    }

    pub fn sealed_bytes(&self) -> u64 {
        (size_of::<Self>() + self.origin_bytes()) as u64
            + u64::from(self.leaves) * size_of::<Leaf>() as u64
            + SEAL_BYTES
    }

    /// With its seal.
    pub fn entry_bytes(&self) -> u64 {
        SEAL_BYTES + if self.is_format_1() { std::mem::offset_of!(Entry, content) } else { size_of::<Entry>() } as u64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Leaf {
    pub kind: u8,
    /// 1 if it has membership filters.
    pub lookup: u8,
}

/// Where a chunk's record lies. Its filter, if it has buckets, comes straight after.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub offset: u64,
    pub length: u64,
    pub filter: FilterShape,
    /// See [`super::identity::content`].
    pub content: u64,
}

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FilterShape {
    pub pages: u64,
    pub buckets: u64,
    /// In each bucket.
    pub slots: u64,
}

/// The type of a leaf that has one value for each row.
pub fn flat_type(footer: &Footer, leaf: LeafId) -> Option<DataType> {
    let found = footer.find(footer.leaf(leaf).path().parts())?;
    (found.flat_leaf() == Some(leaf)).then_some(found.data_type)
}

/// What a leaf's stored values mean, so that a release that reads the leaf otherwise can tell. 0 is for no bounds.
pub fn kind(footer: &Footer, leaf: LeafId) -> u8 {
    use DataType::*;
    let Some(data_type) = flat_type(footer, leaf) else { return 0 };
    let kind = match (Class::of(&data_type), data_type) {
        (None, _) => 0,
        (Some(Class::Bool), _) => 1,
        (Some(Class::Float { .. }), _) => 3,
        (Some(Class::Bytes), _) => 4,
        (_, Date32) => 5,
        (_, Date64) => 7,
        (_, Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit)) => match unit {
            TimeUnit::Second => 6,
            TimeUnit::Millisecond => 7,
            TimeUnit::Microsecond => 8,
            TimeUnit::Nanosecond => 9,
        },
        (Some(Class::Int { .. }), _) => 2,
    };
    // Values that have been moved out of Spark's legacy calendar.
    if kind != 0 && footer.julian(leaf).is_some() { kind + 16 } else { kind }
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Head,
    Entry(ChunkId),
    Record(ChunkId),
    Bucket(ChunkId, u64),
}

/// Each part ends in a checksum of its own, since readers take only the parts that they need. It also covers which
/// part of which file's sidecar that is.
#[derive(Debug, Clone, Copy)]
pub struct Seals {
    pub footer_hash: u64,
}

impl Seals {
    fn of(self, part: Part, content: &[u8]) -> [u8; 4] {
        let within = |chunk: ChunkId, number: u64| [chunk.row_group.0.into(), chunk.leaf.0.into(), number];
        let [row_group, leaf, number] = match part {
            Part::Head => [0, 0, 0],
            Part::Entry(chunk) => within(chunk, 1),
            Part::Record(chunk) => within(chunk, 2),
            Part::Bucket(chunk, bucket) => within(chunk, 3 + bucket),
        };
        let mut crc = crc32fast::Hasher::new();
        crc.update(bytemuck::bytes_of(&[self.footer_hash, row_group, leaf, number]));
        crc.update(content);
        crc.finalize().to_le_bytes()
    }

    pub fn append(self, part: Part, content: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(content);
        out.extend(self.of(part, content));
    }

    pub fn open(self, part: Part, sealed: &[u8]) -> Option<&[u8]> {
        let (content, seal) = sealed.split_last_chunk()?;
        (self.of(part, content) == *seal).then_some(content)
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    dictionary: Option<(i64, i64)>,
    numbered: bool,
    all_coded: bool,
    pages: Vec<Page>,
    summaries: Option<Vec<Summary>>,
}

#[derive(Serialize, Deserialize)]
struct Page {
    bytes: (i64, i64),
    first_row: u64,
    continues: bool,
}

#[derive(Serialize, Deserialize)]
struct Summary {
    min: Bound,
    max: Bound,
    nulls: u64,
    nans: u64,
}

#[derive(Serialize, Deserialize)]
enum Bound {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

pub fn encode_record(map: &PageMap, summaries: Option<Vec<PageSummary>>) -> Result<Vec<u8>> {
    let range = |bytes: ByteRange| (bytes.offset as i64, bytes.length as i64);
    let page =
        |page: &PageLocation| Page { bytes: range(page.bytes), first_row: page.first_row, continues: page.continues };
    let bound = |value: Option<Value>| match value {
        None => Bound::None,
        Some(Value::Bool(value)) => Bound::Bool(value),
        Some(Value::Int(value)) => Bound::Int(value),
        Some(Value::Float(value)) => Bound::Float(value),
        Some(Value::Bytes(bytes)) => Bound::Bytes(bytes.into()),
    };
    let summary = |PageSummary { min, max, nulls, nans }| Summary { min: bound(min), max: bound(max), nulls, nans };
    let record = Record {
        dictionary: map.dictionary.map(range),
        numbered: map.numbered,
        all_coded: map.all_coded,
        pages: map.pages.iter().map(page).collect(),
        summaries: summaries.map(|all| all.into_iter().map(summary).collect()),
    };
    postcard::to_stdvec(&record).map_err(Error::internal)
}

/// `None` unless the bytes are a sound record for a chunk of this many rows.
pub fn decode_record(bytes: &[u8], rows: u64) -> Option<ChunkIndex> {
    let Record { dictionary, numbered, all_coded, pages, summaries } = postcard::from_bytes(bytes).ok()?;
    let range = |(offset, length)| ByteRange::from_stored(offset, length);
    let page = |Page { bytes, first_row, continues }| Some(PageLocation { bytes: range(bytes)?, first_row, continues });
    let pages: Vec<PageLocation> = pages.into_iter().map(page).collect::<Option<_>>()?;
    let value = |bound: Bound| match bound {
        Bound::None => None,
        Bound::Bool(value) => Some(Value::Bool(value)),
        Bound::Int(value) => Some(Value::Int(value)),
        Bound::Float(value) => Some(Value::Float(value)),
        Bound::Bytes(bytes) => Some(Value::Bytes(bytes.into())),
    };
    let summary = |Summary { min, max, nulls, nans }| PageSummary { min: value(min), max: value(max), nulls, nans };
    let in_order = pages.first().map_or(rows == 0, |first| first.first_row == 0)
        && pages.iter().map(|page| page.first_row).chain([rows]).is_sorted();
    if (numbered && !in_order) || summaries.as_ref().is_some_and(|all| !numbered || all.len() != pages.len()) {
        return None;
    }
    let dictionary = if let Some(bytes) = dictionary { Some(range(bytes)?) } else { None };
    Some(ChunkIndex {
        map: PageMap { dictionary, pages, rows, numbered, all_coded },
        bounds: summaries.map(|all| ChunkBounds::Measured(all.into_iter().map(summary).collect())),
        tightest: Default::default(),
    })
}
