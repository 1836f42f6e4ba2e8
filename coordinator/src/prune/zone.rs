//! What is known of a column's values within a row group or a page.

use arrow::datatypes::{DataType, Field};
use pagescan_shared::footer::Footer;
use pagescan_shared::ids::{ChunkId, LeafId};
use pagescan_shared::page_index::PageBounds;
use pagescan_shared::types::{Class, Widening};
use pagescan_shared::value::Value;
use parquet::basic::{ColumnOrder, Type as Physical};

use crate::table::TableFile;

/// From `min` to `max`, both included. `None` is no bound.
#[derive(Debug, Clone, Default)]
pub struct Interval {
    pub min: Option<Value>,
    pub max: Option<Value>,
}

/// Everything that a column may hold there.
#[derive(Debug, Clone)]
pub struct Zone {
    pub null: bool,
    /// Bounds leave NaN out, and it sorts beyond either end.
    pub nan: bool,
    /// `None` if every row is null.
    pub values: Option<Interval>,
}

impl Zone {
    pub const UNKNOWN: Self = Self { null: true, nan: false, values: Some(Interval { min: None, max: None }) };

    pub fn constant(value: Option<Value>) -> Self {
        Self {
            null: value.is_none(),
            nan: false,
            values: value.map(|value| Interval { min: Some(value.clone()), max: Some(value) }),
        }
    }
}

/// Reads one file's statistics for one of the table's columns.
pub enum Bounds<'a> {
    Fixed(Zone),
    Leaf(LeafBounds<'a>),
}

pub struct LeafBounds<'a> {
    pub leaf: LeafId,
    footer: &'a Footer,
    file_type: &'a DataType,
    widening: Widening,
}

impl<'a> Bounds<'a> {
    pub fn new(file: &'a TableFile, field: &Field) -> Self {
        let Some(column) = file.footer.column(field.name()) else {
            return Bounds::Fixed(Zone::constant(file.partition_value(field.name()).cloned()));
        };
        let file_type = column.field.data_type();
        match column.flat_leaf().zip(Widening::between(file_type, field.data_type())) {
            Some((leaf, widening)) => Bounds::Leaf(LeafBounds { leaf, footer: &file.footer, file_type, widening }),
            None => Bounds::Fixed(Zone::UNKNOWN),
        }
    }
}

impl LeafBounds<'_> {
    pub fn of_chunk(&self, id: ChunkId) -> Zone {
        let rows = self.footer.rows(id.row_group);
        let Some(statistics) = self.footer.chunk(id).statistics() else {
            return self.zone(None, None, None, rows, false);
        };
        let (min, max) = (statistics.min_bytes_opt(), statistics.max_bytes_opt());
        self.zone(min, max, statistics.null_count_opt(), rows, statistics.is_min_max_deprecated())
    }

    /// Some writers mark a page all null when they merely have no bounds for it, so the count must agree.
    pub fn of_page(&self, page: &PageBounds, rows: u64) -> Zone {
        if page.all_null {
            return self.zone(None, None, page.nulls.filter(|&nulls| nulls == rows), rows, false);
        }
        self.zone(Some(&page.min), Some(&page.max), page.nulls, rows, false)
    }

    fn zone(&self, min: Option<&[u8]>, max: Option<&[u8]>, nulls: Option<u64>, rows: u64, deprecated: bool) -> Zone {
        let nullable = self.footer.leaf(self.leaf).max_def_level() > 0;
        if nullable && nulls == Some(rows) && min.is_none() && max.is_none() {
            return Zone::constant(None);
        }
        let interval = self.interval(min, max).filter(|_| self.is_ordered(deprecated)).unwrap_or_default();
        Zone { null: nullable && nulls != Some(0), nan: self.file_type.is_floating(), values: Some(interval) }
    }

    /// Whether the writer ordered values as SQL does. Without a column order it compared them as signed.
    fn is_ordered(&self, deprecated: bool) -> bool {
        let order = self.footer.metadata.file_metadata().column_order(self.leaf.index());
        let stored_as_number = !matches!(
            self.footer.leaf(self.leaf).physical_type(),
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY
        );
        let signed = stored_as_number && !matches!(Class::of(self.file_type), Some(Class::Int { signed: false, .. }));
        match order {
            ColumnOrder::TYPE_DEFINED_ORDER(_) => signed || !deprecated,
            ColumnOrder::UNDEFINED => signed,
            ColumnOrder::UNKNOWN => false,
        }
    }

    /// One bound that is missing or senseless puts the other in doubt.
    fn interval(&self, min: Option<&[u8]>, max: Option<&[u8]>) -> Option<Interval> {
        let leaf = self.footer.leaf(self.leaf);
        let value = |bytes: &[u8]| {
            let shortened =
                leaf.physical_type() == Physical::FIXED_LEN_BYTE_ARRAY && bytes.len() != leaf.type_length() as usize;
            if shortened && matches!(self.file_type, DataType::Decimal128(..)) {
                return None;
            }
            Value::from_bound(bytes, leaf.physical_type(), self.file_type)?.widen(self.widening)
        };
        let (min, max) = (value(min?)?, value(max?)?);
        (min <= max).then_some(Interval { min: Some(min), max: Some(max) })
    }
}
