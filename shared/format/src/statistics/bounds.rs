//! From statistics to zones, trusting no more of them than the format allows.

use arrow::datatypes::DataType;
use parquet::basic::{ColumnOrder, Type as Physical};

use super::writers;
use super::zone::{Interval, Zone};
use crate::calendar::ticks_per_day;
use crate::footer::Footer;
use crate::ids::{ChunkId, LeafId, PageId, RowGroupId};
use crate::page::chunk::{ChunkBounds, ChunkIndex, PageSummary};
use crate::page::index::PageBounds;
use crate::types::{Class, Widening};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Page,
    Chunk,
    /// The fields that writers filled before the format defined an order.
    DeprecatedChunk,
}

/// Reads a file's statistics for a leaf that is not repeated, in terms of the table's type.
pub struct LeafBounds<'a> {
    pub footer: &'a Footer,
    pub leaf: LeafId,
    pub file_type: DataType,
    pub widening: Widening,
    /// The user's promise that floats hold no NaN.
    pub no_nan: bool,
}

impl LeafBounds<'_> {
    pub fn chunk(&self, row_group: RowGroupId) -> ChunkId {
        ChunkId { row_group, leaf: self.leaf }
    }

    pub fn of_chunk(&self, row_group: RowGroupId) -> Zone {
        let statistics = self.footer.chunk(self.chunk(row_group)).statistics();
        let bare = statistics.is_none_or(|stated| stated.min_bytes_opt().or(stated.max_bytes_opt()).is_none());
        let nulls = statistics.and_then(|stated| stated.null_count_opt());
        self.zone(self.chunk_interval(row_group).ok(), nulls, bare && nulls == Some(self.footer.rows(row_group)))
    }

    pub fn of_page(&self, index: &ChunkIndex, page: PageId) -> Zone {
        let rows = index.map.rows_of(page);
        match &index.bounds {
            Some(ChunkBounds::Stated(pages)) => self.as_stated(&pages[page.index()], rows.end - rows.start),
            Some(ChunkBounds::Measured(pages)) => self.as_measured(&pages[page.index()], rows.end - rows.start),
            None => self.zone(None, None, false),
        }
    }

    fn as_measured(&self, page: &PageSummary, rows: u64) -> Zone {
        let widen = |bound: &Option<Value>| bound.clone()?.widen(self.widening);
        let values = (page.nulls < rows).then(|| Interval::new(widen(&page.min), widen(&page.max)));
        Zone { null: page.nulls > 0, nan: page.nans > 0, values }
    }

    /// Some writers mark a page all null when they merely have no bounds for it, so the count must agree.
    fn as_stated(&self, page: &PageBounds, rows: u64) -> Zone {
        match page.all_null {
            true => self.zone(None, page.nulls.filter(|&nulls| nulls == rows), page.nulls == Some(rows)),
            false => self.zone(self.interval(&page.min, &page.max, Origin::Page).ok(), page.nulls, false),
        }
    }

    /// The chunk's bounds, or why it has none that can be used.
    pub fn chunk_interval(&self, row_group: RowGroupId) -> Result<Interval, &'static str> {
        const ABSENT: &str = "the footer has no bounds";
        let chunk = self.footer.chunk(self.chunk(row_group));
        let stated = chunk.statistics().ok_or(ABSENT)?;
        let (min, max) = stated.min_bytes_opt().zip(stated.max_bytes_opt()).ok_or(ABSENT)?;
        if writers::orders_by_category(self.footer.writer(), chunk) {
            return Err("the bounds are not in the type's order");
        }
        self.interval(min, max, if stated.is_min_max_deprecated() { Origin::DeprecatedChunk } else { Origin::Chunk })
    }

    fn zone(&self, interval: Option<Interval>, nulls: Option<u64>, all_null: bool) -> Zone {
        let nullable = self.footer.leaf(self.leaf).max_def_level() > 0;
        if nullable && all_null {
            return Zone::constant(None);
        }
        let nan = self.file_type.is_floating() && !self.no_nan;
        Zone { null: nullable && nulls != Some(0), nan, values: Some(interval.unwrap_or_default()) }
    }

    /// One senseless bound makes the other untrusted too.
    fn interval(&self, min: &[u8], max: &[u8], origin: Origin) -> Result<Interval, &'static str> {
        let leaf = self.footer.leaf(self.leaf);
        let physical = leaf.physical_type();
        // Without a column order, writers compared everything as signed.
        let signed = !matches!(physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY)
            && !matches!(Class::of(&self.file_type), Some(Class::Int { signed: false, .. }));
        let ordered = match self.footer.metadata.file_metadata().column_order(self.leaf.index()) {
            ColumnOrder::TYPE_DEFINED_ORDER(_) => signed || origin != Origin::DeprecatedChunk,
            ColumnOrder::UNDEFINED => signed,
            ColumnOrder::UNKNOWN => false,
        };
        if !ordered || physical == Physical::INT96 || writers::misorders_decimals(self.footer.writer(), leaf) {
            return Err("the bounds are not in the type's order");
        }
        let value = |bytes: &[u8]| {
            let shortened = physical == Physical::FIXED_LEN_BYTE_ARRAY && bytes.len() != leaf.type_length() as usize;
            if shortened && matches!(self.file_type, DataType::Decimal128(..)) {
                return None;
            }
            Value::from_bound(bytes, physical, &self.file_type)
        };
        let (min, max) =
            value(min).zip(value(max)).filter(|(min, max)| min <= max).ok_or("the bounds are NaN or malformed")?;
        let [min, max] = self.as_meant(min, max, origin).map(|bound| bound?.widen(self.widening));
        Ok(Interval::new(min, max))
    }

    /// Loosens bounds that are in order, until they cover what the values mean.
    fn as_meant(&self, min: Value, max: Value, origin: Origin) -> [Option<Value>; 2] {
        let (leaf, writer) = (self.footer.leaf(self.leaf), self.footer.writer());
        match (&min, &max, self.footer.julian(self.leaf)) {
            (_, Value::Bytes(start), _) if writers::may_be_cut(writer, leaf, start.len(), origin == Origin::Page) => {
                [Some(min), writers::past(start, &self.file_type).map(Value::Bytes)]
            }
            (&Value::Int(least), &Value::Int(greatest), Some(julian)) => {
                let day = ticks_per_day(&self.file_type);
                match julian.first_plain_day() * day {
                    plain if least < plain => [None, Some(Value::Int(greatest.max(plain + day)))],
                    _ => [Some(min), Some(max)],
                }
            }
            _ => [Some(min), Some(max)],
        }
    }
}
