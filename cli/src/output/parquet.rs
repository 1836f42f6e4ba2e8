//! Parquet that other readers understand. Left alone, the writer stores an Arrow type that Parquet lacks as a bare
//! number, drops the marks of UUIDs, and cuts a decimal that has outgrown its type.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, UInt64Array, make_array};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Date32Type, Date64Type, Decimal128Type,
    Decimal256Type, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use pagescan_format::types::{leaf_types, map_leaves, retyped};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, ConvertedType, LogicalType};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::cells::is_uuid;

const WHOLE_INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DAY_MILLISECONDS: i64 = 86_400_000;

pub struct Parquet {
    /// With the types that are stored.
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

impl Parquet {
    pub fn new(schema: &Schema) -> Result<Self> {
        let mut leaves = Vec::new();
        for field in schema.fields() {
            add_leaves(field, &mut leaves).with_context(|| cannot_hold(field))?;
        }
        let fields = schema.fields().iter().map(|field| retyped(field, map_leaves(field.data_type(), &stored_type)));
        let schema = Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), schema.metadata().clone()));
        let root = annotated(&ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr(), &mut leaves.iter())?;

        // Arrow's schema, which the file otherwise carries too, would say that intervals are bytes.
        let has_intervals = leaves.iter().any(|leaf| *leaf.data_type() == WHOLE_INTERVAL);
        if has_intervals && let Some(leaf) = leaves.iter().find(|leaf| needs_arrows_schema(leaf.data_type())) {
            bail!(
                "one Parquet file cannot hold both intervals and the {} of {}; cast one",
                leaf.data_type(),
                leaf.name()
            );
        }
        let options = ArrowWriterOptions::new()
            .with_properties(WriterProperties::builder().set_compression(Compression::SNAPPY).build())
            .with_parquet_schema(SchemaDescriptor::new(root))
            .with_skip_arrow_metadata(has_intervals);
        Ok(Self { writer: ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?, schema })
    }

    /// Returns the bytes that are ready.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(array, field)| stored(array, field.data_type()).with_context(|| cannot_hold(field)));
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?)?;
        Ok(std::mem::take(self.writer.inner_mut()))
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}

fn cannot_hold(field: &Field) -> String {
    format!("Parquet cannot hold column {}; cast it, or use --format arrow", field.name())
}

fn needs_arrows_schema(leaf: &DataType) -> bool {
    matches!(leaf, DataType::Duration(_))
}

/// In the order of a Parquet schema's.
fn add_leaves<'a>(field: &'a Field, leaves: &mut Vec<&'a Field>) -> Result<()> {
    use DataType::*;
    match field.data_type() {
        Struct(fields) => fields.iter().try_for_each(|field| add_leaves(field, leaves))?,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => add_leaves(item, leaves)?,
        Union(..) => bail!("it has no unions"),
        _ => leaves.push(field),
    }
    Ok(())
}

fn stored_type(leaf: &DataType) -> DataType {
    use DataType::*;
    match leaf {
        Date64 => Date32,
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        Decimal128(_, ..0) => Decimal128(DECIMAL128_MAX_PRECISION, 0),
        Decimal256(_, ..0) => Decimal256(DECIMAL256_MAX_PRECISION, 0),
        Interval(IntervalUnit::MonthDayNano) => FixedSizeBinary(12),
        other => other.clone(),
    }
}

/// The same tree, with the marks that its leaves' fields ask for.
fn annotated(node: &TypePtr, leaves: &mut std::slice::Iter<'_, &Field>) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let (physical, length) = match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|child| annotated(child, leaves)).collect::<Result<_>>()?;
            return Ok(Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields }));
        }
        Type::PrimitiveType { physical_type, type_length, .. } => (*physical_type, *type_length),
    };
    let leaf = Type::primitive_type_builder(info.name(), physical)
        .with_repetition(info.repetition())
        .with_length(length)
        .with_id(info.has_id().then(|| info.id()));
    let field = leaves.next().context("the schemas have different leaves")?;
    let is_json = field.extension_type_name() == Some("arrow.json") && field.data_type().is_string();
    let leaf = match field.data_type() {
        _ if is_uuid(field) => leaf.with_logical_type(Some(LogicalType::Uuid)),
        _ if is_json => leaf.with_logical_type(Some(LogicalType::Json)),
        DataType::Interval(IntervalUnit::MonthDayNano) => leaf.with_converted_type(ConvertedType::INTERVAL),
        _ => return Ok(node.clone()),
    };
    Ok(Arc::new(leaf.build()?))
}

/// The very same values in their stored type, or an error.
fn stored(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let is_checked = |leaf: &&DataType| matches!(leaf, Decimal128(..) | Decimal256(..) | Interval(_));
    if array.data_type() == target && !leaf_types(target).iter().any(is_checked) {
        return Ok(array.clone());
    }
    let children = match target {
        Struct(fields) => fields.to_vec(),
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => vec![item.clone()],
        _ => return stored_leaf(array, target),
    };
    // A slice of a list keeps the items of the rows around it.
    let data = take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?.to_data();
    let children = data.child_data().iter().zip(children);
    let children = children.map(|(child, field)| Ok(stored(&make_array(child.clone()), field.data_type())?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(target.clone()).child_data(children).build()?))
}

fn stored_leaf(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let converted: ArrayRef = match array.data_type() {
        DataType::Date64 => Arc::new(array.as_primitive::<Date64Type>().try_unary::<_, Date32Type, _>(|time| {
            ensure!(time % DAY_MILLISECONDS == 0, "a date has a time of day");
            i32::try_from(time / DAY_MILLISECONDS).context("overflow")
        })?),
        DataType::Interval(_) => {
            let whole = cast(array, &WHOLE_INTERVAL)?;
            let bytes = whole.as_primitive::<IntervalMonthDayNanoType>().iter();
            let bytes = bytes.map(|value| value.map(interval).transpose()).collect::<Result<Vec<_>>>()?;
            match array.data_type() == target {
                true => array.clone(),
                false => Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes.into_iter(), 12)?),
            }
        }
        _ => cast_with_options(array, target, &CastOptions { safe: false, ..CastOptions::default() })?,
    };
    match *target {
        DataType::Decimal128(digits, _) => {
            converted.as_primitive::<Decimal128Type>().validate_decimal_precision(digits)
        }
        DataType::Decimal256(digits, _) => {
            converted.as_primitive::<Decimal256Type>().validate_decimal_precision(digits)
        }
        _ => Ok(()),
    }
    .context("overflow")?;
    Ok(converted)
}

/// Months, days and milliseconds.
fn interval(value: IntervalMonthDayNano) -> Result<Vec<u8>> {
    ensure!(value.nanoseconds % 1_000_000 == 0, "its intervals have no fractions of a millisecond");
    let parts = [value.months.into(), value.days.into(), value.nanoseconds / 1_000_000].map(u32::try_from);
    let parts = parts.into_iter().map(|part| part.ok().map(u32::to_le_bytes)).collect::<Option<Vec<_>>>();
    Ok(parts.context("its intervals have no negative parts, and under 1,193 hours")?.concat())
}
